/** A home with many finished runs. */
import { replayAnchored } from '../../dist/ledger/anchored.js';
import { Ledger } from '../../dist/ledger/ledger.js';
import { systemClock } from '../../dist/platform/clock.js';
import { Home } from '../../dist/platform/home.js';
import { say } from '../../test/support/plans.js';

const RUNS_PER_COMMIT = 1000;
const REPORTED_PARAMS = 20;

/** Runs one plan, and then writes its events again for each other run, with a plan and a loss of its own. */
export async function manyRuns(box, count) {
  const values = Object.fromEntries(
    Array.from({ length: REPORTED_PARAMS }, (_, at) => [`setting_${at}`, at]),
  );
  const lines = [say({ type: 'params', values }), say({ type: 'metric', step: 1, loss: 1, accuracy: 0.5 })];
  box.write('plan.yaml', { params: { lr: 1 }, stages: { train: { run: `: {{lr}}; ${lines.join('; ')}` } } });
  const { id } = await box.json('run', 'plan.yaml');
  await box.killDaemon('SIGTERM');
  const events = box.events().filter(({ run, type }) => run === id && type !== 'run.attested');
  const plan = box.reading((reader) => reader.planOf(id));
  const home = new Home(box.home, {});
  const ledger = Ledger.open(home, systemClock, await replayAnchored(home));
  const copy = (number) => {
    const changed = {
      'run.created': {
        name: `run-${number}`,
        plan: ledger.store.blobs.put(JSON.stringify({ ...plan, parameters: { lr: String(1 / number) } })),
      },
      'stage.metric': { values: { loss: 2 + Math.sin(number), accuracy: 0.5 } },
    };
    const run = number.toString(16).padStart(16, '0');
    return events.map(({ type, data }) => ({ run, type, data: { ...data, ...changed[type] } }));
  };
  for (let first = 1; first < count; first += RUNS_PER_COMMIT) {
    const length = Math.min(RUNS_PER_COMMIT, count - first);
    ledger.commit(Array.from({ length }, (_, index) => copy(first + index)).flat());
  }
  ledger.saveSnapshot();
  ledger.anchor();
  ledger.close();
}
