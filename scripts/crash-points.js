// Kills or fails each write, sync and rename of a small run on the real binaries, resumes it, and compares the
// outcome with an undisturbed run's. It prints what it tried, as JSON. docs/reliability.md has the details.
//   node scripts/crash-points.js [--subject plan|campaign] [--fault kill|ENOSPC|EIO|in-turn] [--from N] [--to N] [--every N]
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { isDeepStrictEqual, parseArgs } from 'node:util';
import { SUBJECTS } from '../test/crash-points/subjects.js';
import { buildInjector, FAULTS, trial } from '../test/crash-points/trial.js';

const { values: flags } = parseArgs({
  options: {
    subject: { type: 'string', multiple: true, default: Object.keys(SUBJECTS) },
    fault: { type: 'string', multiple: true, default: Object.keys(FAULTS) },
    from: { type: 'string', default: '1' },
    to: { type: 'string', default: 'Infinity' },
    every: { type: 'string', default: '1' },
  },
});

/** A killed process cannot say why, but a failed call must never pass for an alteration, bad input or a defect. */
function isMisleading({ kind }, fault) {
  return kind !== 'stage' && (kind !== 'storage' || fault === 'kill');
}

function differences(outcome, expected) {
  const differing = Object.keys(outcome).filter((key) => !isDeepStrictEqual(outcome[key], expected[key]));
  return differing.map((key) => ({ [key]: outcome[key], expected: expected[key] }));
}

async function breakEverywhere(subject, injector) {
  const { calls, failures, outcome: expected } = await trial(subject, { injector });
  if (failures.length > 0 || expected.problems?.length !== 0 || expected.junk.length > 0)
    throw new Error(`the undisturbed run went wrong: ${JSON.stringify([failures, expected])}`);
  const found = { calls: calls.length, runs: 0, struck: {}, failures: [] };
  const longest = Math.max(...calls.map(({ number }) => number));
  for (const wanted of flags.fault) {
    // Timing moves a few calls, so it goes on until no stretch is long enough to be struck.
    for (let call = Number(flags.from); call <= Number(flags.to); call += Number(flags.every)) {
      const fault = wanted === 'in-turn' ? Object.keys(FAULTS)[call % 3] : wanted;
      const { calls: struck, failures: shown, outcome } = await trial(subject, { injector, call, fault });
      const wrong = [...differences(outcome, expected), ...shown.filter((each) => isMisleading(each, fault))];
      if (wrong.length > 0) found.failures.push({ fault, call, struck, wrong });
      if (struck.length === 0 && call > longest) break;
      found.runs++;
      found.struck[fault] = (found.struck[fault] ?? 0) + struck.length;
    }
  }
  return found;
}

const scratch = mkdtempSync(join(tmpdir(), 'tritium-faults-'));
try {
  const [injector, report] = [buildInjector(scratch), {}];
  for (const name of flags.subject) report[name] = await breakEverywhere(SUBJECTS[name], injector);
  console.log(JSON.stringify(report, null, 2));
  process.exitCode = Object.values(report).some(({ failures, runs }) => failures.length > 0 || runs === 0)
    ? 1
    : 0;
} finally {
  rmSync(scratch, { recursive: true });
}
