// The auditor has the bundle and the data, and neither the operator's home nor the run's folder.
import { once } from 'node:events';
import { readdirSync, renameSync, rmSync } from 'node:fs';
import { createServer } from 'node:net';
import test from 'ava';
import { verifyBundle } from '../../../dist/audit/bundle/verify.js';
import { recordedIn } from '../../../dist/audit/replay/bundled.js';
import { campaignReexecutions } from '../../../dist/recipes/campaign/replay.js';
import { hashOf } from '../../audit/forgery.js';
import { refused } from '../../audit/history.js';
import { familyCampaign } from '../../recipes/campaign/campaign-folder.js';
import { given } from '../../support/plans.js';
import { Sandbox } from '../../support/sandbox.js';

/** Exports the run to a new sandbox, and returns that with a function that replays the bundle there. */
async function handOver(t, operator, run, ...exportFlags) {
  const auditor = new Sandbox(t);
  auditor.write('../scratch/.keep', '');
  await operator.json('audit', 'export', run, '--output', auditor.path('run.bundle'), ...exportFlags);
  const { key } = await operator.json('audit', 'key');
  const replay = (...flags) =>
    auditor.tritium('audit', 'replay', 'run.bundle', '--key', key, '--scratch', '../scratch', ...flags);
  return { auditor, replay };
}

test('stages are reproduced from stored sources and data found by digest, once the auditor has agreed', async (t) => {
  const box = given(t, '', { 'data/rows.csv': 'b\na\n', 'src/train.sh': 'cat -n prepared/latest\n' });
  box.write('plan.yaml', {
    inputs: ['src', 'data'],
    stages: {
      prepare: {
        run: `mkdir prepared; sort ${box.path('data/rows.csv')} > prepared/rows; ln -s rows prepared/latest`,
        outputs: ['prepared'],
        deterministic: true,
      },
      train: {
        run: 'sh src/train.sh > model\n# \u001b[2K',
        env: { SEED: '7' },
        outputs: ['model'],
        deterministic: true,
      },
    },
  });
  await box.json('run', 'plan.yaml');
  const { auditor, replay } = await handOver(t, box, 'work', '--with', 'sources');
  await box.remove();
  auditor.write('downloads/renamed.txt', 'b\na\n');
  auditor.write('wrong/rows.csv', 'b\nA\n');

  refused(
    t,
    await replay('--yes', '--data', 'wrong'),
    /nothing in --data has .*: data\/rows.csv \(blake3:/,
    6,
  );
  const asked = await replay('--data', 'downloads');
  refused(
    t,
    asked,
    /stage train:\n {2}\| SEED=7\n {2}\| sh src\/train.sh > model\n {2}\| # \?\[2K\n.*nothing was run/s,
    7,
  );
  t.notRegex(asked.stderr, /started/);

  const { status, stdout, stderr } = await replay('--data', 'downloads', '--yes', '--json');

  t.is(status, 0, stderr);
  t.like(JSON.parse(stdout).replays, [
    { what: 'stage prepare', verdict: 'reproduced' },
    { what: 'stage train', verdict: 'reproduced' },
  ]);
  t.deepEqual(
    [readdirSync(auditor.root).sort(), readdirSync(auditor.path('../scratch'))],
    [['scratch', 'work'], ['.keep']],
  );
  auditor.write('run.bundle', auditor.read('run.bundle').replace('cat -n', 'cat -b'));
  refused(t, await replay('--data', 'downloads', '--yes'), /^tritium: the input src\/train.sh was altered/);
});

test("an ancestor's stage is replayed first if it makes an input that the auditor lacks", async (t) => {
  const box = given(t, '', { 'prepare/raw': 'b\na\n' });
  const plan = (input, name, run) => ({
    inputs: [input],
    stages: { [name]: { run, outputs: [name], deterministic: true } },
  });
  await box.json('run', box.write('prepare/plan.yaml', plan('raw', 'tokens', 'sort raw > tokens')));
  await box.json(
    'run',
    box.write('tune/plan.yaml', plan('../prepare/tokens', 'model', 'cat -n ../prepare/tokens > model')),
  );
  const { auditor, replay } = await handOver(t, box, 'tune');
  await box.remove();

  refused(t, await replay('--yes'), /not in the bundle: \.\.\/prepare\/tokens .*\n.*again, given raw \(/, 6);
  refused(t, await replay('--stage', 'tokens'), /tokens is a stage of run prepare.*--run/, 2);
  const { status, stdout, stderr } = await replay(
    '--data',
    auditor.write('text', 'b\na\n'),
    '--yes',
    '--json',
  );

  t.is(status, 0, stderr);
  t.regex(stderr, /stage tokens of run prepare:\n {2}\| sort raw > tokens\n/);
  t.like(JSON.parse(stdout).replays, [
    { what: 'stage tokens of run prepare', verdict: 'reproduced' },
    { what: 'stage model', verdict: 'reproduced' },
  ]);
});

test("a bundle's commands reach none of the auditor's files, variables, processes or servers", async (t) => {
  const server = createServer((socket) => socket.end()).listen(0, '127.0.0.1');
  await once(server, 'listening');
  t.teardown(() => server.close());
  const own = new Sandbox(t);
  own.write('private', 'mine');
  own.write('shown/tool', 'mine');
  const box = given(t, {
    secrets: ['A_TOKEN'],
    stages: {
      look: {
        run: `try() { if (eval "$2") > /dev/null 2>&1; then echo "$1" >> reached; fi; }
          try file 'cat ${own.path('private')}'
          try mount 'cat ${own.path('shown/tool')}'
          try write 'touch ${own.path('shown/tool')}'
          try secret 'test -n "$A_TOKEN"'
          try process 'grep -q node /proc/${process.pid}/cmdline'
          try server 'bash -c ": > /dev/tcp/127.0.0.1/${server.address().port}"'`,
        outputs: ['reached'],
        deterministic: true,
      },
      point: {
        run: `mkdir model; ln -s ${own.path('private')} model/weights`,
        needs: [],
        outputs: ['model'],
        deterministic: true,
      },
    },
  });
  box.env.A_TOKEN = 'the operator has one';
  await box.json('run', 'plan.yaml');
  t.deepEqual(box.lines('reached'), ['file', 'mount', 'write', 'secret', 'process', 'server']);
  const { auditor, replay } = await handOver(t, box, 'work', '--evidence');
  auditor.env.A_TOKEN = 'so has the auditor';

  const looked = await replay('--stage', 'look', '--mount', own.path('shown'), '--yes', '--json');

  refused(t, looked, /stage look: differs/);
  renameSync(`${JSON.parse(looked.stdout).replays[0].folder}/reached`, auditor.path('reached'));
  t.deepEqual(auditor.lines('reached'), ['mount']);
  const pointed = await replay('--stage', 'point', '--mount', own.path('private'), '--yes');
  refused(t, pointed, /the output model came out with a link that leads out of it/, 6);
  auditor.forbid = ['namespaces'];
  refused(
    t,
    await replay('--stage', 'look', '--yes'),
    /run only in isolation, which this machine refuses/,
    6,
  );
});

test("a campaign's steps are reproduced from its bundle", async (t) => {
  const campaign = await familyCampaign(t, 'llama', { steps: 2 });
  await campaign.complete();
  const { auditor, replay } = await handOver(t, campaign, 'work', '--evidence');
  rmSync(campaign.work, { recursive: true });

  const { status, stdout, stderr } = await replay('--to', '2', '--yes', '--json');

  t.is(status, 0, stderr);
  t.like(JSON.parse(stdout).replays, [{ what: 'steps 1 to 2', verdict: 'reproduced', compared: 4 }]);

  // The worker's folder is prepared outside the jail, from paths that the bundle's maker chose.
  const [folder, root] = [auditor.path('jail/a/b/c'), auditor.path('jail')];
  auditor.write('jail/a/escaped', 'chosen');
  const prepare = (file, { runs }) => {
    const [run] = runs.values();
    run.stages.get('prepare').outputs = [{ path: '../../escaped', digest: `blake3:${hashOf('chosen')}` }];
    const [steps] = campaignReexecutions(recordedIn(file, run), { to: 2 });
    return t.throwsAsync(steps.submissionIn({ folder, inside: folder, root }), {
      message: /outside its folder/,
    });
  };
  t.like(await verifyBundle(auditor.path('run.bundle'), {}, prepare), { ok: true });
  t.false(auditor.exists('escaped'));
});
