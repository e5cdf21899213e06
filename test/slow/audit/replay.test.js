// A signed lie passes `verify`, and fails here.
import { readdirSync, readFileSync } from 'node:fs';
import test from 'ava';
import { packageId } from '../../../dist/recipes/campaign/formats/artifact/layout.js';
import { Forger, hashOf, removeFolderAnchors } from '../../audit/forgery.js';
import { first, refused } from '../../audit/history.js';
import { familyCampaign, flipByte } from '../../recipes/campaign/campaign-folder.js';
import { given } from '../../support/plans.js';

const PLAN = {
  inputs: ['rows', '../shared.txt'],
  stages: {
    shuffle: { run: 'shuf rows > shuffled', outputs: ['shuffled'] },
    number: {
      run: 'mkdir out; cat -n shuffled ../shared.txt > out/numbered',
      outputs: ['out'],
      deterministic: true,
    },
  },
};
const FILES = { rows: 'a\nb\nc\nd\ne\nf\ng\nh\n', '../shared.txt': 'z\n' };

function replay(box, run, ...flags) {
  box.write('../scratch/.keep', '');
  return box.tritium('audit', 'replay', run, '--scratch', '../scratch', ...flags);
}

async function liar(box, folder) {
  await box.killDaemon('SIGTERM');
  removeFolderAnchors(box.path(folder));
  return new Forger(box.home);
}

test('a deterministic stage is reproduced from copies, and leaves nothing behind', async (t) => {
  const box = given(t, PLAN, FILES);
  box.env.TRITIUM_ANCHORS = `${box.root}/anchors`;
  await box.json('run', 'plan.yaml');
  const before = [box.events(), box.read('../anchors/ledger.anchor')];

  const { status, stdout } = await replay(box, 'work', '--json');

  t.is(status, 0);
  t.like(JSON.parse(stdout), {
    ok: true,
    replays: { length: 1, 0: { what: 'stage number', verdict: 'reproduced' } },
  });
  t.deepEqual([box.events(), box.read('../anchors/ledger.anchor')], before);
  t.deepEqual(readdirSync(box.path('../scratch')), ['.keep']);
  refused(
    t,
    await replay(box, 'work', '--stage', 'shuffle'),
    /shuffle is not marked `deterministic: true`/,
    6,
  );
  box.write('shuffled', 'edited');
  refused(t, await replay(box, 'work'), /the output shuffled was altered .* would show nothing/);
});

test('a signed lie about a stage is exit 3 on the machine that ran it, and exit 6 on another', async (t) => {
  const box = given(t, PLAN, FILES);
  await box.json('run', 'plan.yaml');
  const forger = await liar(box, '.');
  box.write('out/numbered', 'better results');
  const digest = forger.putBlob(
    JSON.stringify([{ digest: `blake3:${hashOf('better results')}`, path: 'numbered' }]),
  );
  forger.resign(
    (events) => (events.findLast(({ type }) => type === 'evidence.recorded').data.digest = digest),
  );
  t.like(await box.json('verify'), { runs: [{ evidence: 'checked' }] });

  refused(t, await replay(box, 'work'), /stage number: differs.* out\/numbered came out as/);

  forger.resign((events) => (first(events, 'attempt.started').data.processor = 'arm64 Neoverse'));
  refused(t, await replay(box, 'work'), /not established, since it ran on .*arm64 Neoverse/, 6);
});

test("a stage after a selection is replayed with that run's choice", async (t) => {
  const box = given(t, {
    stages: {
      dev: { each: { n: [1, 2] }, run: `echo '{"score": {{n}}}' > dev-{{n}}`, outputs: ['dev-{{n}}'] },
      choose: { select: { among: 'dev', highest: 'score' }, outputs: ['choice'] },
      use: { run: 'cp dev-{{choose.n}} best', outputs: ['best'], deterministic: true },
    },
  });
  await box.json('run', 'plan.yaml');

  t.like(await replay(box, 'work'), { status: 0 });
});

test("a campaign's steps are reproduced between its kept checkpoints, and lies about them are not", async (t) => {
  const campaign = await familyCampaign(t, 'llama');
  await campaign.complete();
  const outcome = async (...flags) => {
    const { status, stdout } = await replay(campaign, 'work', '--json', ...flags);
    return { status, ...JSON.parse(stdout).replays[0] };
  };

  t.like(await outcome('--to', '10'), { status: 0, what: 'steps 9 to 10', compared: 4 });
  t.like(await outcome('--from', '0', '--to', '8'), { status: 0, what: 'steps 1 to 8', compared: 10 });
  refused(t, await replay(campaign, 'work', '--from', '4'), /two of the kept steps, in order: 0, 8, 10/, 2);

  const forger = await liar(campaign, 'checkpoints');
  forger.resign((events) => {
    const [shard] = events.findLast(({ type }) => type === 'checkpoint.saved').data.files;
    flipByte(campaign.path('checkpoints', shard.path));
    shard.digest = `blake3:${hashOf(readFileSync(campaign.path('checkpoints', shard.path)))}`;
    events.findLast(({ type }) => type === 'stage.metric').data.values.loss = 0.125;
  });
  const { differences, ...lied } = await outcome('--to', '10');
  t.like(lied, { status: 3, verdict: 'differs' });
  t.regex(differences.join('\n'), /^the loss of step 10 .* the ledger has 0.125\n\S+\.tdcp came out as/);

  const recordOf = (events, kind) => events.find(({ data }) => data.kind === kind).data.data;
  forger.resign((events) => (recordOf(events, 'segment').instruction_set = 'sve'));
  t.like(await outcome('--to', '10'), { status: 6, verdict: 'not established' });
  forger.resign((events) => (recordOf(events, 'prepared').engine.numerics = 0));
  refused(t, await replay(campaign, 'work'), /could not be run again here: .* numerics 0/, 6);
});

test("a campaign's artifact and scores are made again too, so a signed fake artifact fails", async (t) => {
  const campaign = await familyCampaign(t, 'llama', { steps: 2 });
  await campaign.complete();
  const forger = await liar(campaign, 'checkpoints');
  const genuine = `blake3:${hashOf(readFileSync(campaign.path('model.gguf')))}`;
  flipByte(campaign.path('model.gguf'));
  const fake = `blake3:${hashOf(readFileSync(campaign.path('model.gguf')))}`;
  const [{ data: genuineRecord }] = campaign
    .recorded('stage.record')
    .filter(({ kind }) => kind === 'artifact');
  const fakeId = await packageId(campaign.path('model.gguf'));
  forger.resign((events) => {
    const lie = JSON.stringify(events).replaceAll(genuine, fake).replaceAll(genuineRecord.package_id, fakeId);
    events.splice(0, Infinity, ...JSON.parse(lie));
  });

  const { status, stdout } = await replay(campaign, 'work', '--json');

  t.is(status, 3);
  t.like(JSON.parse(stdout).replays, [
    { what: 'steps 1 to 2', verdict: 'reproduced' },
    { what: 'stage export', verdict: 'differs', differences: { length: 2 } },
    { what: 'stage score-source', verdict: 'reproduced', compared: 5 },
    { what: 'stage score-naive', verdict: 'reproduced' },
    { what: 'stage score-artifact' },
    { what: 'stage compare' },
  ]);
});

test("a stage that names its run's folder is not run again, since it would write there", async (t) => {
  const box = given(t, '');
  box.write('plan.yaml', {
    stages: { make: { run: `date > ${box.path('out')}`, outputs: ['out'], deterministic: true } },
  });
  await box.json('run', 'plan.yaml');

  refused(t, await replay(box, 'work'), /could overwrite the evidence/, 6);
});
