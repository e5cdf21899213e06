/** A home with many finished runs. */
import { copyFileSync, mkdirSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { replayAnchored } from '../../dist/ledger/anchored.js';
import { readAnchor } from '../../dist/ledger/anchors.js';
import { Ledger } from '../../dist/ledger/ledger.js';
import { systemClock } from '../../dist/platform/clock.js';
import { Home } from '../../dist/platform/home.js';
import { folderAnchorPath, folderIdentity, PRIVATE_FOLDER } from '../../dist/platform/run-folder.js';
import { marksOf } from '../../dist/projections/run/budget.js';
import { ANCHOR } from '../../dist/proofs/statements.js';
import { say } from '../../test/support/plans.js';

const RUNS_PER_COMMIT = 1000;
const RUNS_PER_ANCHOR = 20;
const REPORTED_PARAMS = 20;
const [INPUT, OUTPUT] = ['train.sh', 'model.bin'];

/** Writes the plan that `manyRuns` runs. With `files` it has an input and an output. */
export function writePlan(box, name, { files = false } = {}) {
  const values = Object.fromEntries(
    Array.from({ length: REPORTED_PARAMS }, (_, at) => [`setting_${at}`, at]),
  );
  const lines = [say({ type: 'params', values }), say({ type: 'metric', step: 1, loss: 1, accuracy: 0.5 })];
  const run = `: {{lr}}; ${lines.join('; ')}`;
  if (files) box.write(join(dirname(name), INPUT), 'echo weights\n');
  const train = files
    ? { run: `${run}; sh ${INPUT} > ${OUTPUT}`, inputs: [INPUT], outputs: [OUTPUT] }
    : { run };
  return box.write(name, { params: { lr: 1 }, stages: { train } });
}

/**
 * Runs one plan, and then writes its events again for each other run, with a plan and a loss of its own. With `files`,
 * each run is as `--as` makes it: in a folder of its own, with an input, an output and an anchor.
 */
export async function manyRuns(box, count, { files = false } = {}) {
  const { id } = await box.json(
    'run',
    writePlan(box, 'plan.yaml', { files }),
    ...(files ? ['--as', 'first'] : []),
  );
  await box.killDaemon('SIGTERM');
  const events = box.events().filter(({ run, type }) => run === id && type !== 'run.attested');
  const plan = box.reading((reader) => reader.planOf(id));
  const home = new Home(box.home, {});
  const ledger = Ledger.open(home, systemClock, await replayAnchored(home));
  const placeOf = (name) => {
    const folder = box.path('runs', name);
    mkdirSync(join(folder, PRIVATE_FOLDER), { recursive: true });
    for (const file of [INPUT, OUTPUT]) copyFileSync(box.path('runs/first', file), join(folder, file));
    return { folder, folder_id: folderIdentity(folder) };
  };
  const copy = (number) => {
    const [name, request] = [`run-${number}`, crypto.randomUUID()];
    const changed = {
      'run.created': {
        name,
        request,
        plan: ledger.store.blobs.put(JSON.stringify({ ...plan, parameters: { lr: String(1 / number) } })),
        ...(files && placeOf(name)),
      },
      'attempt.started': { request },
      'stage.metric': { values: { loss: 2 + Math.sin(number), accuracy: 0.5 } },
    };
    const run = number.toString(16).padStart(16, '0');
    return events.map(({ type, data }) => ({ run, type, data: { ...data, ...changed[type] } }));
  };
  // The ledger would sync each anchor, which takes too long here.
  const writeAnchors = (ids) => {
    ledger.anchor();
    const { anchor } = readAnchor(home.anchor);
    for (const run of ids.map((each) => ledger.state.runs.get(each)))
      writeFileSync(folderAnchorPath(run), ANCHOR.sign({ ...anchor, runs: [marksOf(run)] }, ledger.signer));
  };
  const perCommit = files ? RUNS_PER_ANCHOR : RUNS_PER_COMMIT;
  for (let first = 1; first < count; first += perCommit) {
    const length = Math.min(perCommit, count - first);
    const entries = Array.from({ length }, (_, index) => copy(first + index)).flat();
    ledger.commit(entries);
    if (files) writeAnchors([...new Set(entries.map(({ run }) => run))]);
  }
  ledger.saveSnapshot();
  ledger.anchor();
  ledger.close();
}
