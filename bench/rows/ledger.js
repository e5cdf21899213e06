import { rmSync } from 'node:fs';
import { join } from 'node:path';
import Database from 'better-sqlite3';
import { until } from '../../test/support/sandbox.js';
import { measurement, megabytes, milliseconds, seconds } from '../support/measurements.js';
import { largeLedger, stopDaemon } from '../support/large-ledger.js';
import { interleavedMedians, metered, timed, tritium, usageOf } from '../support/timing.js';

const ROWS_PER_COMMIT = 2000;
const MAX_ROWS_COPIED = 500_000;

const defaultSize = (bench) => (bench.small ? 100_000 : 1_000_000);
const rate = (events, time) => ({ value: events / time, unit: 'events/s' });
const counted = (events) => `${events.toLocaleString('en-US')} events`;

function* readPages(path, maxRows = Infinity) {
  const db = new Database(path, { readonly: true });
  const page = db.prepare(`SELECT seq, body, hash FROM events WHERE seq > ? LIMIT ${ROWS_PER_COMMIT}`).raw();
  for (let rows, after = 0; after < maxRows && (rows = page.all(after)).length > 0; after += rows.length)
    yield rows;
  db.close();
}

function bareRead({ path, events }) {
  const started = performance.now();
  let read = 0;
  for (const rows of readPages(path)) read += rows.length;
  if (read < events) throw new Error(`only ${read} of ${events} rows were read`);
  return rate(read, (performance.now() - started) / 1000);
}

/** The baseline: writes the same rows, in commits of the same size, into a table with no index or trigger. */
function bareAppend({ box, path }) {
  const db = new Database(join(box.root, 'bare.db'));
  db.exec(`PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;
    CREATE TABLE events (seq INTEGER PRIMARY KEY, body TEXT, hash BLOB)`);
  const insert = db.prepare('INSERT INTO events VALUES (?, ?, ?)');
  const commit = db.transaction((rows) => rows.forEach((row) => insert.run(row)));
  let [written, time] = [0, 0];
  for (const rows of readPages(path, MAX_ROWS_COPIED)) {
    const started = performance.now();
    commit(rows);
    time += (performance.now() - started) / 1000;
    written += rows.length;
  }
  db.close();
  rmSync(db.name);
  return rate(written, time);
}

async function appends(bench, size = defaultSize(bench)) {
  const ledger = await largeLedger(bench, size);
  const { events, seconds: time, cpuSeconds, peakBytes } = ledger;
  return [
    measurement({
      work: `Durable appends of ${counted(size)}`,
      ours: rate(events, time),
      beside: { name: 'raw SQLite at FULL', ...bareAppend(ledger) },
      target: { atLeast: 50_000 },
      cpuSeconds,
    }),
    measurement({ work: "The daemon's peak memory for those", ours: megabytes(peakBytes) }),
  ];
}

async function verify(bench, size = defaultSize(bench)) {
  const ledger = await largeLedger(bench, size);
  const command = tritium('verify', '--no-evidence', '--json');
  const { seconds: time, cpuSeconds, peakBytes, stdout } = await metered(ledger.box, command);
  return [
    measurement({
      work: `\`verify\` of ${counted(size)}`,
      ours: rate(JSON.parse(stdout).signed, time),
      beside: { name: 'a bare read of the rows', ...bareRead(ledger) },
      target: { atLeast: 150_000 },
      cpuSeconds,
    }),
    measurement({ work: 'Its peak memory', ours: megabytes(peakBytes), target: { under: 256 } }),
  ];
}

async function status(bench, size = defaultSize(bench)) {
  const { box } = await largeLedger(bench, size);
  const measured = async (how) => {
    const { ours, node } = await interleavedMedians(21, {
      ours: () => timed(box, tritium('status')),
      node: () => timed(box, [process.execPath, '-e', '0']),
    });
    return measurement({
      work: `\`status\` on ${counted(size)}, ${how}`,
      ours: milliseconds(1000 * ours),
      beside: { name: '`node -e 0`', ...milliseconds(1000 * node) },
      target: { within: 3 },
    });
  };
  const alone = await measured('with no daemon');
  const daemon = await box.daemon();
  const served = await measured('with a daemon');
  await stopDaemon(daemon);
  return [alone, served];
}

/** Kills the daemon, the guard and the stage, and times how long it takes until the stage runs again. */
async function resumeAfterCrash(box, round) {
  const starts = `crash-${round}/starts`;
  const plan = box.write(`crash-${round}/plan.json`, {
    stages: { wait: { run: 'echo $$ >> starts; exec sleep 1000' } },
  });
  await box.daemon();
  const { id } = await box.json('run', plan, '--detach');
  await until(() => box.lines(starts).length === 1);
  await box.killEverything();

  const started = performance.now();
  const daemon = await box.daemon();
  await until(() => box.lines(starts).length === 2);
  const result = { seconds: (performance.now() - started) / 1000, ...usageOf(daemon.child.pid) };
  await box.json('cancel', id);
  await stopDaemon(daemon);
  return result;
}

async function start(bench, size = defaultSize(bench)) {
  const { box } = await largeLedger(bench, size);
  const rounds = [];
  for (const round of [0, 1, 2]) rounds.push(await resumeAfterCrash(box, round));
  const { seconds: time, cpuSeconds, peakBytes } = rounds.sort((a, b) => a.seconds - b.seconds)[1];
  return [
    measurement({
      work: `Daemon start, and resuming a run, on ${counted(size)}`,
      ours: seconds(time),
      target: { under: 3 },
      cpuSeconds,
      peakBytes,
    }),
  ];
}

/** Measures at the default size and ten times that. Rates, times and peaks should barely change. */
async function tenfold(bench) {
  const measurements = [];
  for (const measure of [appends, verify, status, start])
    for (const times of [1, 10]) measurements.push(...(await measure(bench, times * defaultSize(bench))));
  return measurements;
}

export const rows = [
  { name: 'appends', about: 'a million events from four busy stages, beside raw SQLite', measure: appends },
  { name: 'verify', about: 'checking that ledger, beside a bare read of its rows', measure: verify },
  { name: 'status', about: 'status on that ledger, beside an empty Node', measure: status },
  { name: 'start', about: "a daemon's start on that ledger, and resuming a run", measure: start },
  { name: 'ten-million', about: 'those four at one and ten million events', long: true, measure: tenfold },
];
