import { once } from 'node:events';
import { statSync } from 'node:fs';
import test from 'ava';
import { launchFiles } from '../../../dist/platform/run-folder.js';
import { complete } from '../../audit/history.js';
import { given, started, waitFor } from '../../support/plans.js';

test('another run completes while a log and a spool are flooded and its follower reads nothing', async (t) => {
  const flood = `yes | head -c 20000000; yes '{"type":"metric","loss":1}' | head -c 100000000 >> "$TRITIUM_EVENTS"`;
  const box = given(
    t,
    { stages: { a: { run: `${flood}; echo >> starts; ${waitFor('go')}` } } },
    { 'other/plan.yaml': { stages: { b: { each: { n: [1, 2, 3] }, run: 'true' } } } },
  );
  const id = await started(box);
  const follower = box.connection().on('error', () => undefined);
  t.teardown(() => follower.destroy());
  await once(follower, 'connect');
  follower.write(`${JSON.stringify({ id: 'stalled', verb: 'follow', run: id, after: 0 })}\n`);

  t.like(await complete(box, 'other/plan.yaml'), { state: 'completed' });

  await box.killDaemon();
  const [{ data }] = box.reading((reader) =>
    [...reader.events({ after: reader.head() - 2000 })]
      .filter((event) => event.type === 'stage.metric')
      .slice(-1),
  );
  t.true(data.offset < statSync(launchFiles(box.status(id), 1).spool).size, 'the flood was still being read');
});
