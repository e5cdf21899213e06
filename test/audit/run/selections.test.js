import test from 'ava';
import { verifyBundle } from '../../../dist/index.js';
import { given } from '../../support/plans.js';
import { Forger, removeFolderAnchors } from '../forgery.js';
import { first, refused } from '../history.js';

test('a signed choice that follows from false metrics is caught wherever the sealed files are available', async (t) => {
  const box = given(t, {
    stages: {
      dev: { each: { n: [1, 2] }, run: `echo '{"score": {{n}}}' > dev-{{n}}`, outputs: ['dev-{{n}}'] },
      choose: { select: { among: 'dev', highest: 'score' }, outputs: ['choice'] },
    },
  });
  await box.json('run', 'plan.yaml');
  t.like(await box.tritium('verify'), { status: 0 });
  await box.killDaemon('SIGTERM');
  removeFolderAnchors(box.work);

  new Forger(box.home).resign((events) =>
    Object.assign(first(events, 'selection.made').data, { chosen: 'dev[1]', scores: [3, 2] }),
  );

  const lie = RegExp(
    `in run work \\(${box.status().id}\\), stage choose chose by 3 for score in dev-1, but that file has 1`,
  );
  refused(t, await box.tritium('verify'), lie);
  await box.json('audit', 'export', 'work', '--output', 'plain');
  await box.json('audit', 'export', 'work', '--output', 'full', '--evidence');
  t.like(await verifyBundle(box.path('plain')), { ok: true });
  t.regex((await verifyBundle(box.path('full'))).problems[0].message, lie);
  t.regex((await verifyBundle(box.path('plain'), { dir: box.work })).problems[0].message, lie);
});
