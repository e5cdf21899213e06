// The verdict, the attestations and the report tell a holdout that was kept from one that was only declared.
import test from 'ava';
import { verifyBundle } from '../../../dist/index.js';
import { given, run, waitFor } from '../../support/plans.js';
import { until } from '../../support/sandbox.js';

function study(t, { dev = {}, score = {}, plan = {} }) {
  const stages = {
    dev: { each: { n: [1] }, run: `echo '{"loss": 1}' > dev-{{n}}`, outputs: ['dev-{{n}}'], ...dev },
    choose: { select: { among: 'dev', lowest: 'loss' }, outputs: ['choice'] },
    score: { run: 'wc -c test.txt > score', outputs: ['score'], ...score },
  };
  return given(
    t,
    { inputs: ['src'], holdout: ['test.txt'], stages, ...plan },
    { 'test.txt': 'answers', 'src/a': 'a' },
  );
}

test('a holdout is kept if every launch that was not given it was isolated', async (t) => {
  const box = study(t, { score: { isolation: 'none' } });
  await box.json('run', 'plan.yaml');
  await box.json('audit', 'export', 'work', '--output', 'bundle');
  await box.json('report', 'work');

  const { stdout } = await box.tritium('verify');

  t.regex(
    stdout,
    /2 launches \(dev\[1\], choose\) isolated by namespaces; 1 launch \(score\) not isolated \(its plan has `isolation: none`\); the ledger's key was within reach/,
  );
  t.regex(stdout, /kept from the holdout test\.txt/);
  t.regex(stdout, /2 launches .* read stored copies; 1 launch \(score\) read the working tree/);
  const holdouts = [{ path: 'test.txt', protection: 'kept' }];
  t.like((await verifyBundle(box.path('bundle'))).runs[0].enforced, { key: 'readable', holdouts });
  const [{ envelope }] = (await box.json('audit', 'attest', 'work')).attestations;
  const { buildDefinition } = JSON.parse(Buffer.from(envelope.payload, 'base64')).predicate;
  t.deepEqual(buildDefinition.internalParameters.isolation, {
    launches: { namespaces: 2, landlock: 0, none: 1 },
    holdouts,
  });
  t.regex(box.read('report.html'), /Holdout<\/h4>\s*<strong>kept</);
});

test('it is declared only after one launch without isolation', async (t) => {
  const box = study(t, { dev: { isolation: 'none' } });
  await box.json('run', 'plan.yaml');
  await box.json('report', 'work');

  const { stdout } = await box.tritium('verify');

  t.regex(stdout, /the holdout test\.txt is declared only: dev\[1\] ran without isolation/);
  t.regex(stdout, /may have read the holdout test\.txt without a recorded look/);
  t.regex(box.read('report.html'), /<strong>declared only</);
});

test('it is declared only if it became a holdout after a launch had run', async (t) => {
  const stages = { early: { run: 'false' } };
  const box = study(t, {});
  const plan = box.read('plan.yaml');
  box.write('plan.yaml', { stages });
  t.like(await run(box), { status: 1 });
  box.write('plan.yaml', plan);
  await box.json('amend', 'work', '--reason', 'now with a holdout');
  await box.json('run', 'plan.yaml');

  t.like((await box.json('verify')).runs[0].enforced, {
    key: 'hidden',
    holdouts: [{ protection: 'declared only', reason: 'some launches ran while it was not a holdout' }],
  });
});

test('it is declared only if it was replaced while it was hidden', async (t) => {
  const box = study(t, { dev: { run: `touch started; ${waitFor('go')}; echo '{"loss": 1}' > dev-{{n}}` } });
  const running = run(box);
  await until(() => box.exists('started'));
  await box.spawn('sh', ['-c', 'cp test.txt new; mv new test.txt; touch go']).done;
  await running;

  const [{ protection, reason }] = (await box.json('verify')).runs[0].enforced.holdouts;

  t.is(protection, 'declared only');
  t.regex(reason, /replaced while dev\[1\] ran/);
});
