import { replayAnchored } from '../../dist/ledger/anchored.js';
import { Ledger } from '../../dist/ledger/ledger.js';
import { systemClock } from '../../dist/platform/clock.js';
import { Home } from '../../dist/platform/home.js';
import { say } from '../../test/support/plans.js';
import { measurement, seconds } from '../support/measurements.js';
import { interleavedMedians, timed, tritium } from '../support/timing.js';

const RUNS_PER_COMMIT = 1000;
const REPORTED_PARAMS = 20;

/** Runs one plan, and then writes its events again for each other run, with a plan and a loss of its own. */
async function manyRuns(box, count) {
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

async function listing(bench) {
  const [box, count] = [bench.sandbox(), bench.small ? 200 : 20_000];
  await manyRuns(box, count);
  const { status, ...listings } = await interleavedMedians(3, {
    status: () => timed(box, tritium('status', '0000000000000001')),
    'runs --sort loss --limit 20': () => timed(box, tritium('runs', '--sort', 'loss', '--limit', '20')),
    'runs --csv': () => timed(box, tritium('runs', '--csv')),
  });
  return Object.entries(listings).map(([command, time]) =>
    measurement({
      work: `\`${command}\` of ${count.toLocaleString('en-US')} runs`,
      ours: seconds(time),
      beside: { name: '`status` of one of them', ...seconds(status) },
    }),
  );
}

export const rows = [
  { name: 'runs', about: 'listing 20,000 runs, beside the status of one', long: true, measure: listing },
];
