// The witness protocol against the stock litewitness. It needs litewitness, witnessctl and OpenSSH's client tools.
import { cpSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import test from 'ava';
import { Forger, removeFolderAnchors } from '../../audit/forgery.js';
import { first, refused } from '../../audit/history.js';
import { GATED, given, living, run, started, stopped } from '../../support/plans.js';
import { until } from '../../support/sandbox.js';
import { witnessKey } from '../../support/witness-keys.js';
import { Litewitness } from './litewitness.js';

const POLICY = '../home/witnesses.policy';

async function witnessed(t, names = ['alpha'], threshold = 'all') {
  const box = given(t, { budget: '1h', ...GATED });
  const { key } = await box.json('audit', 'key');
  await box.killDaemon('SIGTERM');
  const witnesses = await Promise.all(names.map((name) => Litewitness.start(t, box, name)));
  witnesses.forEach((witness) => witness.learn(key));
  const lines = [
    ...witnesses.map(({ policyLine }) => policyLine),
    `group ours ${threshold} ${names.join(' ')}`,
    'quorum ours',
  ];
  box.write(POLICY, lines.join('\n'));
  box.write('../auditor.policy', [`log ${key}`, ...lines].join('\n'));
  return { box, key, witnesses, witness: witnesses[0] };
}

const witnessStates = (box) => box.reading((reader) => reader.status().witnesses);
const caughtUp = (box, witness) => until(() => witness.size() === box.events().length);

/** Runs to the end, then puts back an image of the whole disk from before the run. */
async function restoredImage(t) {
  const setting = await witnessed(t);
  const { box, witness } = setting;
  cpSync(box.home, join(box.root, 'image'), { recursive: true, filter: (path) => !path.endsWith('.sock') });
  box.write('go', '');
  await box.json('run', 'plan.yaml');
  await caughtUp(box, witness);
  await box.killDaemon();
  for (const path of [box.home, ...['.tritium', 'starts', 'go'].map((name) => box.path(name))])
    rmSync(path, { recursive: true });
  cpSync(join(box.root, 'image'), box.home, { recursive: true });
  return setting;
}

test('the daemon has each head cosigned, and a bundle carries the cosignature to an auditor with no network', async (t) => {
  const { box, witness } = await witnessed(t);
  box.write('go', '');

  await box.json('run', 'plan.yaml');

  const size = box.events().length;
  await until(() => witnessStates(box)[0].events === size);
  t.is(witness.size(), size);
  t.regex((await box.tritium('status')).stdout, new RegExp(`Witness alpha cosigned ${size} events at 20`));
  t.regex((await box.json('audit', 'anchor')).note, /\n— alpha.example /);
  await box.json('audit', 'export', 'work', '--output', 'bundle');
  await witness.down();
  const found = await box.json('verify', 'bundle', '--policy', '../auditor.policy');
  t.like(found, { ok: true, key_pinned: true, witnessed: box.events().length });
  t.notRegex(found.not_established.join(), /could have rewritten/);
  t.like(await box.json('verify', '--offline', '--policy', '../auditor.policy'), {
    witnessed: found.witnessed,
  });

  const [, line] = /— alpha.example (.{20})/.exec(box.read('bundle'));
  box.write(
    'redated',
    box.read('bundle').replace(line, `${line.slice(0, 14)}${line[14] === 'A' ? 'B' : 'A'}${line.slice(15)}`),
  );
  refused(
    t,
    await box.tritium('verify', 'redated', '--policy', '../auditor.policy'),
    /cosignature of alpha.example does not match/,
  );
  box.write('stranger.policy', `witness other ${witnessKey('alpha.example')}\nquorum other`);
  refused(t, await box.tritium('verify', 'bundle', '--policy', 'stranger.policy'), /covers 0 of/, 6);
});

test('a quorum of two in three holds with one witness down, fails with two, and recovers when they return', async (t) => {
  const { box, witnesses } = await witnessed(t, ['alpha', 'beta', 'gamma'], 2);
  const audit = () => box.tritium('verify', '--policy', '../auditor.policy', '--json');
  await witnesses[0].down();
  await started(box);
  await box.json('pause', 'work');
  t.like(JSON.parse((await audit()).stdout), { ok: true, witnessed: box.events().length });

  await witnesses[1].down();
  box.write('go', '');
  await box.json('run', 'plan.yaml');
  refused(t, await audit(), /a quorum of the policy's witnesses covers \d+ of/, 6);
  t.like(await box.tritium('verify'), { status: 0 });
  await until(() => witnessStates(box)[1].state === 'unreachable');

  await witnesses[0].up();
  await caughtUp(box, witnesses[0]);
  t.like(await audit(), { status: 0 });
});

test('a home restored together with its anchors starts nothing and fails verify, until it is recovered', async (t) => {
  const { box, witness } = await restoredImage(t);
  const ahead = /witness alpha shows .* it has cosigned \d+ events, but the ledger has only 1/;

  t.like(await box.tritium('verify', '--offline'), { status: 0 });
  refused(t, await box.tritium('verify'), ahead);
  refused(t, await run(box), ahead);
  await witness.down();
  refused(t, await run(box), ahead);
  refused(t, await box.tritium('verify'), ahead);
  t.false(box.exists('starts'));

  await witness.up();
  await box.json('recover', '--reason', 'a disk image was restored');
  box.write('go', '');
  t.like(await run(box), { status: 0 });
  t.like(witnessStates(box), [{ state: 'refusing' }]);
});

test('a restored home that starts while its witness is away is stopped once the witness is back', async (t) => {
  const { box, witness } = await restoredImage(t);
  await witness.down();
  const { done } = box.start(['run', 'plan.yaml']);
  await until(() => box.exists('starts'));

  await witness.up();

  refused(t, await done, /witness alpha shows that .* was rolled back or rewritten/);
  t.deepEqual(living(box), []);
});

for (const [size, grow] of Object.entries({ 'the same size': false, 'a larger size': true })) {
  test(`a ledger hashed and signed again with the real key, to ${size}, is caught by the witness`, async (t) => {
    const { box, witness } = await witnessed(t);
    box.write('go', '');
    await box.json('run', 'plan.yaml');
    await caughtUp(box, witness);
    await box.killDaemon();
    removeFolderAnchors(box.work);
    rmSync(join(box.home, 'anchors'), { recursive: true });
    box.write('../home/anchors/ledger.anchor', '');

    new Forger(box.home).resign((events) => {
      first(events, 'attempt.started').data.host = 'elsewhere';
      if (grow) events.push({ ...events.at(-1), type: 'run.exported', data: { evidence: false } });
    });

    const disagrees = /witness alpha shows .* the first \d+ events that it cosigned are not this ledger's/;
    refused(t, await box.tritium('verify', '--policy', '../auditor.policy'), disagrees);
    refused(t, await run(box), disagrees);
  });
}

test('a rewrite behind an old, genuine anchor is not established by a witness that has seen more', async (t) => {
  const { box, witness } = await witnessed(t);
  const forger = new Forger(box.home);
  const oldAnchor = box.read('../home/anchors/ledger.anchor');
  box.write('go', '');
  await box.json('run', 'plan.yaml');
  await caughtUp(box, witness);
  await box.killDaemon();
  removeFolderAnchors(box.work);
  forger.resign((events) => (first(events, 'attempt.started').data.host = 'elsewhere'));
  rmSync(join(box.home, 'anchors'), { recursive: true });
  box.write('../home/anchors/ledger.anchor', oldAnchor);

  refused(
    t,
    await box.tritium('verify', '--policy', '../auditor.policy'),
    /witness alpha cannot be compared/,
    6,
  );
  refused(t, await box.tritium('verify', '--policy', '../auditor.policy', '--offline'), /covers 0 of/, 6);
});

test('after a rotation a witness waits for the new key, and verify during a run never finds it ahead', async (t) => {
  const { box, witness } = await witnessed(t);
  await started(box);

  const { key } = await box.json('audit', 'rotate', '--reason', 'yearly');

  t.regex(await until(() => witnessStates(box)[0].problem), /does not know this ledger's key/);
  witness.learn(key, { isNew: false });
  for (let round = 0; round < 4; round++) {
    const [found] = await Promise.all([
      box.json('verify', '--policy', '../auditor.policy'),
      box.json('audit', 'export', 'work', '--output', `bundle-${round}`),
    ]);
    t.like(found, { ok: true, key });
  }
  box.write('go', '');
  t.is((await stopped(box)).state, 'completed');
});

test("a launch's samples since the last anchor need no cosignature", async (t) => {
  const { box } = await witnessed(t);
  await started(box);
  const endsInSample = () => box.events().at(-1).type === 'launch.sampled';

  do {
    await box.json('run', 'plan.yaml', '--detach');
    await until(endsInSample);
    await box.killDaemon();
  } while (!endsInSample());

  t.like(await box.json('verify', '--policy', '../auditor.policy'), { ok: true });
});
