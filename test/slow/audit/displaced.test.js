// A run whose place a later one has taken is followed into recovery/.
import test from 'ava';
import { refused } from '../../audit/history.js';
import { flipByte, given, say, sha256 } from '../../support/plans.js';

const saved = say({ type: 'checkpoint', step: 1, files: [{ path: 'kept/1', digest: sha256('state') }] });
const PLAN = {
  inputs: ['words'],
  stages: {
    train: {
      run: `mkdir kept model; printf state > kept/1; ${saved}; cp words kept/best; ln -s ../kept/best model/best; cp words model/weights`,
      keep: ['kept'],
      outputs: ['model'],
    },
    score: { run: 'rev model/best > score', outputs: ['score'], deterministic: true },
  },
};

test('displaced outputs are found, checked, attested, exported and replayed, until gc deletes them', async (t) => {
  const box = given(t, PLAN, { words: 'first', '../scratch/.keep': '' });
  const { id } = await box.json('run', 'plan.yaml');
  box.write('words', 'second');
  const second = await box.json('run', 'plan.yaml', '--fresh');
  box.write('words', 'third');
  await box.json('run', 'plan.yaml', '--fresh');

  const [found] = (await box.json('verify', '--run', id)).runs;

  const [model, score] = found.displaced;
  t.like(found, { evidence: 'checked', files: 5, not_checked: { length: 0 } });
  t.like(model, { path: 'model', state: 'moved', by: second.id });
  t.is(box.read(`${model.now.slice(box.work.length)}/weights`), 'first');
  t.deepEqual((await box.json('status', id)).runs[0].displaced, found.displaced);
  for (const args of [['status', id], ['verify'], ['audit', 'why', score.now]])
    t.true((await box.tritium(...args)).stdout.includes(`score is now ${score.now}`), args[0]);
  t.is((await box.json('audit', 'attest', id)).attestations.length, 2);
  await box.json('audit', 'export', id, '--evidence', '--output', '../bundle');
  await box.json('audit', 'unpack', '../bundle', '--output', '../opened');
  t.deepEqual(
    ['words', 'model/best', 'score', 'kept/1'].map((name) => box.read(`../opened/evidence/${name}`).trim()),
    ['first', 'first', 'tsrif', 'state'],
  );
  t.like(await box.json('audit', 'replay', id, '--scratch', '../scratch'), { ok: true });

  flipByte(score.now);
  refused(t, await box.tritium('verify', '--run', id), /the output .*recovery.*score was altered/);
  t.like((await box.json('verify')).runs[0], { not_checked: [{ path: 'score', reason: 'gone' }] });
  flipByte(score.now);

  await box.json('gc', '--delete');
  refused(
    t,
    await box.tritium('verify', '--run', id),
    /its output model\/\w+ was deleted by `tritium gc`/,
    6,
  );
  t.regex((await box.tritium('status', id)).stdout, /its output score .* deleted by `tritium gc`/);
  t.like((await box.json('verify')).runs[0], { displaced: [{ state: 'pruned' }, { state: 'pruned' }] });
  refused(
    t,
    await box.tritium('audit', 'attest', second.id),
    /deleted by `tritium gc`.* cannot be attested/,
    6,
  );
  const { withheld } = await box.json('audit', 'export', id, '--evidence', '--output', '../rest');
  t.like(
    withheld.find(({ path }) => path === 'score'),
    { reason: 'gone' },
  );
  t.like(await box.json('verify', '../rest'), { ok: true });
});

test('an output that the other plan has not reached is checked in its place', async (t) => {
  const stages = { a: { run: 'echo old > a', outputs: ['a'] }, b: { run: 'echo old > b', outputs: ['b'] } };
  const box = given(
    t,
    { stages },
    { 'other.yaml': { stages: { a: { run: 'echo new > a', outputs: ['a'] } } } },
  );
  const { id } = await box.json('run', 'plan.yaml');

  await box.json('run', 'other.yaml', '--fresh');

  t.like((await box.json('verify', '--run', id)).runs[0], {
    files: 2,
    displaced: [{ state: 'moved' }, { state: 'in place', now: box.path('b') }],
  });
});
