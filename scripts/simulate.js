// Plays seeded histories of the real daemon on a simulated machine. docs/reliability.md says what they hold it to.
//   node scripts/simulate.js [--from SEED] [--count N] [--step N]    prints what occurred, as JSON
//   node scripts/simulate.js --seed SEED                             tells one history, step by step
// With --snapshots, about every third commit is followed by a snapshot, which archives the runs at rest.
import { register } from 'node:module';
import { setImmediate as yieldToLoop } from 'node:timers/promises';
import { parseArgs } from 'node:util';

const MAX_FAILURES = 20;

const { values: flags } = parseArgs({
  options: {
    from: { type: 'string', default: '0' },
    count: { type: 'string', default: '100000' },
    step: { type: 'string', default: '1' },
    seed: { type: 'string' },
    snapshots: { type: 'boolean' },
  },
});

register('../test/simulation/hooks.js', import.meta.url);
const { History } = await import('../test/simulation/history.js');
const { EXPECTED } = await import('../test/simulation/coverage.js');

let history;
if (flags.snapshots) {
  const { Ledger } = await import('../dist/ledger/ledger.js');
  const { saveSnapshotIfDue } = Ledger.prototype;
  Ledger.prototype.saveSnapshotIfDue = function (committed) {
    if (history.machine.random.chance(1 / 3)) this.saveSnapshot();
    saveSnapshotIfDue.call(this, committed);
  };
}
// It would have ended a real daemon.
process.on('unhandledRejection', (error) => {
  history.machine.assert(false, `a promise was rejected unheard: ${error.stack}`);
});

/** Returns what went wrong, if anything did. */
async function play(seed, note) {
  history = new History(seed, { note });
  const thrown = await history.play().catch((error) => error);
  await yieldToLoop();
  return history.machine.violation?.message ?? thrown?.stack;
}

async function tell(seed) {
  const failure = await play(seed, (kind, name, detail) =>
    console.log(String(history.machine.now).padStart(7), kind, name, JSON.stringify(detail) ?? ''),
  );
  console.log(failure ?? 'every invariant held');
  return failure === undefined;
}

async function playMany(from, count) {
  const zeros = (names) => Object.fromEntries(names.map((name) => [name, 0]));
  const counts = { event: zeros(EXPECTED.event), fault: zeros(EXPECTED.fault) };
  const note = (kind, name) => kind in counts && counts[kind][name]++;
  const failures = [];
  let histories = 0;
  Error.stackTraceLimit = 0;
  for (; histories < count && failures.length < MAX_FAILURES; histories++) {
    const failure = await play(from + histories * Number(flags.step), note);
    if (failure !== undefined) failures.push({ seed: from + histories * Number(flags.step), failure });
  }
  const never = Object.entries({ ...counts.event, ...counts.fault }).flatMap(([name, times]) =>
    times > 0 ? [] : name,
  );
  console.log(
    JSON.stringify({ histories, events: counts.event, faults: counts.fault, never, failures }, null, 2),
  );
  return failures.length + never.length === 0;
}

const held = flags.seed
  ? await tell(Number(flags.seed))
  : await playMany(Number(flags.from), Number(flags.count));
process.exitCode = held ? 0 : 1;
