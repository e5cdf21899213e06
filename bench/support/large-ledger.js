/** Homes with large ledgers. A real daemon writes the busy one once for all the rows that need it. */
import { join } from 'node:path';
import { until } from '../../test/support/sandbox.js';
import { usageOf } from './timing.js';

const STAGES = 4;
const LINES_PER_FILE = 12_500;

function metricLines() {
  return Array.from({ length: LINES_PER_FILE }, (_, step) => {
    const values = { loss: 1 + 4 / Math.sqrt(step + 2), lr: 3e-4 * Math.cos(step / LINES_PER_FILE) };
    return `${JSON.stringify({ type: 'metric', step, values })}\n`;
  }).join('');
}

/** Stages that all report at once, as fast as `cat` can. */
function busyPlan(events) {
  const run = `for n in $(seq ${events / STAGES / LINES_PER_FILE}); do cat lines; done >> "$TRITIUM_EVENTS"`;
  const stages = Array.from({ length: STAGES }, (_, index) => [`busy${index}`, { run, needs: [] }]);
  return { parallel: STAGES, stages: Object.fromEntries(stages) };
}

export async function stopDaemon(daemon, signal = 'SIGTERM') {
  daemon.child.kill(signal);
  await daemon.done;
}

async function write(box, events) {
  box.write('lines', metricLines());
  const daemon = await box.daemon();
  await box.json('run', box.write('busy.json', busyPlan(events)), '--detach');
  await until(() => / in attempt 1/.test(daemon.output.stderr), 'the busy stages', events);
  const usage = usageOf(daemon.child.pid);
  await stopDaemon(daemon);
  const { state, attempts } = box.status();
  const head = box.reading((reader) => reader.head());
  if (state !== 'completed' || head < events) throw new Error(`the busy run is ${state} at event ${head}`);
  const seconds = (attempts[0].ended_at - attempts[0].started_at) / 1000;
  return { box, path: join(box.home, 'ledger.db'), events: head, seconds, ...usage };
}

/** Returns the ledger's sandbox, path and event count, and the daemon's resource use for writing it. */
export function largeLedger(bench, events) {
  return bench.shared(`ledger of ${events}`, (box) => write(box, events));
}

/** Returns a plan that reports a noisy loss, which compresses no better than a real one. */
export function noisyLossPlan(steps) {
  const line = String.raw`{\"type\":\"metric\",\"step\":%d,\"loss\":%.17g}\n`;
  const program = `BEGIN { for (n = 1; n <= ${steps}; n++) printf "${line}", n, 1 + 40 / sqrt(n + 200) + rand() / 5 }`;
  return { stages: { train: { run: `awk '${program}' >> "$TRITIUM_EVENTS"` } } };
}
