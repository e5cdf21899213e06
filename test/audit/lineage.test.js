import { createHash, verify } from 'node:crypto';
import { cpSync } from 'node:fs';
import ava from 'ava';
import { Client } from '../../dist/index.js';
import { hashOf, honestHome } from './forgery.js';
import { buildHistory, complete, refused } from './history.js';

const test = ava.serial;
const given = honestHome(ava, async (box) => {
  const facts = await buildHistory(box);
  cpSync(box.path('study/figures/size'), box.path('later/size'));
  box.write('later/plan.yaml', {
    inputs: ['size'],
    stages: { twice: { run: 'cat size size > sum', outputs: ['sum'] } },
  });
  box.write('broken/plan.yaml', { stages: { fail: { run: 'false' } } });
  await complete(box, 'later/plan.yaml');
  await complete(box, 'broken/plan.yaml');
  return facts;
});

test('`why` finds a renamed copy, and traces it through an earlier run to the inputs as they were amended', async (t) => {
  const { box, original, id } = given(t);
  box.write('renamed', original.read('later/sum'));

  const { sightings, steps } = await box.json('audit', 'why', 'renamed');

  t.like(sightings, [{ as: 'output', path: 'sum', run_name: 'later', step: steps[0].seq }]);
  t.like(steps, {
    length: 3,
    0: { stage: 'twice', inputs: [{ path: 'size', made_by: steps[1].seq }] },
    1: { stage: 'report', run: id, needs: [steps[2].seq] },
    2: { stage: 'train', needs: [] },
  });
  const listing = JSON.stringify([{ digest: `blake3:${hashOf('good\n')}`, path: 'rows' }]);
  t.like(steps[2].inputs[0], { path: 'data', digest: `blake3:${hashOf(listing)}`, made_by: null });
  t.regex(
    (await box.tritium('audit', 'why', 'renamed')).stdout,
    /from the frozen inputs\n {2}later: size .*made by stage report/,
  );
});

test('`why` knows folders and inputs that were amended away, and says when it knows nothing', async (t) => {
  const { box, original } = given(t);

  t.like(await box.json('audit', 'why', original.path('study/figures')), {
    sightings: [{ path: 'figures' }],
  });
  t.like(await box.json('audit', 'why', box.write('old', 'bad\n')), {
    sightings: [{ as: 'input', path: 'data/rows' }],
    steps: [],
  });
  refused(
    t,
    await box.tritium('audit', 'why', box.write('stranger', 'x')),
    /names nothing with the content of/,
    6,
  );
});

test('each output has a signed SLSA statement with real SHA-256 subjects, made once', async (t) => {
  const { box, original, id } = given(t);
  const { pem } = await box.json('audit', 'key');

  await box.json('audit', 'attest', 'study', '--output', 'provenance');

  const statements = box.lines('provenance').map((line) => {
    const { payload, payloadType, signatures } = JSON.parse(line);
    const bytes = Buffer.from(payload, 'base64');
    const signed = Buffer.concat([Buffer.from(`DSSEv1 28 ${payloadType} ${bytes.length} `), bytes]);
    t.true(verify(null, signed, pem, Buffer.from(signatures[0].sig, 'base64')));
    return JSON.parse(bytes);
  });
  const subject = (name) => ({
    name,
    digest: {
      sha256: createHash('sha256')
        .update(original.read(`study/${name}`))
        .digest('hex'),
    },
  });
  t.like(statements, [
    {
      _type: 'https://in-toto.io/Statement/v1',
      predicateType: 'https://slsa.dev/provenance/v1',
      subject: [subject('model')],
    },
    {
      subject: [subject('figures/mirror'), subject('figures/size')],
      predicate: {
        buildDefinition: {
          resolvedDependencies: [{ name: 'data' }, { name: '../outside.txt' }, { name: 'model' }],
        },
        runDetails: { metadata: { invocationId: id } },
      },
    },
  ]);
  await new Client({ home: box.home }).attest(id);
  t.is(box.events('run.attested').length, 2);
});

test('neither an unfinished run nor an altered output is attested, but the history is still exported', async (t) => {
  const { box, original } = given(t);
  const model = original.read('study/model');
  t.teardown(() => original.write('study/model', model));
  original.write('study/model', 'swapped');

  refused(t, await box.tritium('audit', 'attest', 'broken'), /has not completed/, 2);
  refused(t, await box.tritium('audit', 'attest', 'study'), /the sealed output .*model was altered/);
  refused(
    t,
    await box.tritium('audit', 'export', 'study', '--output', 'b', '--evidence'),
    /leave out --evidence/,
  );
  t.false(box.exists('b'));
  refused(
    t,
    await box.tritium('audit', 'export', 'study', '--output', 'b'),
    /not every output is attested/,
    0,
  );
  t.deepEqual(box.events('run.attested'), []);
});
