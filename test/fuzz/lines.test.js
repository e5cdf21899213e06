import assert from 'node:assert/strict';
import { appendFileSync, mkdirSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import ava from 'ava';
import fc from 'fast-check';
import { readSpool } from '../../dist/daemon/spool/reader.js';
import { TritiumError } from '../../dist/errors.js';
import { frozenPlan } from '../../dist/events/frozen-plan.js';
import { planSubmission } from '../../dist/plan/load.js';
import { launchFiles } from '../../dist/platform/run-folder.js';
import { parseRequest } from '../../dist/protocol/parse-request.js';
import { parseCampaignConfig } from '../../dist/recipes/campaign/config/schema.js';
import { readTokenCorpus } from '../../dist/recipes/campaign/formats/token-corpus.js';
import { parseProblems } from '../../dist/recipes/experiment/math-data.js';
import { scratchFolder } from '../formats/helpers.js';
import { ledgerWithRun, RUN } from '../ledger/open-ledger.js';
import { changed, changes, damage, damaged, holds, unlessRefused } from './fuzzing.js';
import { CONFIG, PLAN, PLAN_TEXT, requestsFor } from './samples.js';

const test = ava.serial;
const DIGEST = `sha256:${'0'.repeat(64)}`;
const asStored = (value) => JSON.parse(JSON.stringify(value));

/** `take` puts bytes through the real spool into the real ledger, and gives the events that they became. */
async function givenSpool(t) {
  const { ledger } = await ledgerWithRun(t);
  const run = ledger.state.runs.get(RUN.id);
  const plan = ledger.store.blobs.json(run.plan);
  const { spool } = launchFiles(run, 1);
  mkdirSync(dirname(spool), { recursive: true });
  return function take(...pieces) {
    const after = ledger.head.seq;
    for (const piece of pieces) {
      appendFileSync(spool, piece);
      while (readSpool({ ledger, run, plan, recipes: new Map() }, run.launches.get(1), false));
    }
    return [...ledger.store.events({ after })];
  };
}

test('spool: a record or a metric is stored as it was written, wherever its write was cut', async (t) => {
  const take = await givenSpool(t);
  const data = fc
    .jsonValue({ stringUnit: 'binary' })
    .map(asStored)
    .filter((value) => !JSON.stringify(value).includes('__proto__'));

  await holds(t, 60, [data, fc.double(), fc.nat(200)], (value, loss, cut) => {
    const lines = `${JSON.stringify({ type: 'record', data: value })}\n{"type":"metric","loss":${loss}}\r\n`;
    const bytes = Buffer.from(lines);

    const [record, metric, more] = take(bytes.subarray(0, cut), bytes.subarray(cut));

    assert.deepEqual(
      [record.data.data, String(metric.data.values.loss), more],
      [value, String(loss), undefined],
    );
  });
});

test('spool: a damaged line becomes a report or a rejection, and the next line is read', async (t) => {
  const take = await givenSpool(t);
  const line = fc.constantFrom(
    { type: 'progress', done: 1, total: 2, unit: 'step' },
    { type: 'metric', step: 1, values: { loss: 0.5 } },
    { type: 'metric', name: 'loss', value: 0.5 },
    { type: 'checkpoint', step: 1, files: [{ path: 'state/1', digest: DIGEST }] },
    { type: 'record', kind: 'best', data: { step: [1, 2] } },
    { type: 'refusal', kind: 'input', message: 'row 7 is bad' },
  );
  const spoiled = fc.oneof(
    fc.tuple(line, damage).map(([value, edits]) => damaged(JSON.stringify(value), edits)),
    fc.tuple(line, changes()).map(([value, picks]) => Buffer.from(JSON.stringify(changed(value, picks)))),
  );

  await holds(t, 250, [spoiled], (bytes) => {
    const events = take(Buffer.concat([bytes, Buffer.from('\n{"type":"metric","last":1}\n')]));

    assert.deepEqual(events.pop().data.values, { last: 1 });
    for (const { type } of events)
      assert.match(type, /^(stage\.(progress|metric|record|refusal)|checkpoint\.saved|spool\.rejected)$/);
  });
});

test('requests: a sound one is taken as it is, and a damaged one is taken or refused', (t) => {
  const path = join(scratchFolder(t), 'plan.yaml');
  writeFileSync(path, JSON.stringify(PLAN));
  const requests = requestsFor(planSubmission(path, { inputsMayBeMissing: true }), 'a'.repeat(16));

  return holds(t, 300, [fc.constantFrom(...requests), damage, changes()], (request, edits, picks) => {
    assert.deepEqual(parseRequest(JSON.stringify(request)), { id: request.id, parsed: asStored(request) });

    for (const line of [
      String(damaged(JSON.stringify(request), edits)),
      JSON.stringify(changed(request, picks)),
    ]) {
      const { id, parsed } = parseRequest(line);
      assert.ok(parsed instanceof TritiumError ? parsed.kind === 'input' : parsed.id === id);
    }
  });
});

test('plans: a damaged one is refused, or freezes to what the daemon takes', (t) => {
  const path = join(scratchFolder(t), 'plan.yaml');
  const spoiled = fc.oneof(
    damage.map((edits) => damaged(PLAN_TEXT, edits)),
    changes().map((picks) => JSON.stringify(changed(PLAN, picks))),
  );

  return holds(t, 150, [spoiled], async (bytes) => {
    writeFileSync(path, bytes);
    const submission = await unlessRefused(() => planSubmission(path, { inputsMayBeMissing: true }));
    if (submission) frozenPlan.parse(submission.plan);
  });
});

test('configs, corpora and math problems: damaged ones are read or refused', (t) => {
  const path = join(scratchFolder(t), 'corpus.json');
  const PROBLEMS = [
    '{"question":"a?","answer":"so #### 1,250"}\n{"question":"b?","answer":2}\n',
    'a?\t1,250\n"b?"\t2\n',
  ];

  return holds(t, 200, [damage, changes()], async (edits, picks) => {
    for (const text of [
      String(damaged(JSON.stringify(CONFIG), edits)),
      JSON.stringify(changed(CONFIG, picks)),
    ])
      await unlessRefused(() => parseCampaignConfig(text, 'campaign.json'));
    for (const text of PROBLEMS)
      await unlessRefused(() => parseProblems(String(damaged(text, edits)), 'math'));
    writeFileSync(path, damaged('{"train_ids": [1, 22, 333, 4444]}', edits));
    await unlessRefused(() => readTokenCorpus(path));
  });
});
