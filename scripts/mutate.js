// Shows that the tests can fail. In a copy of the built package it removes one safeguard at a time, and requires
// each of the named suites, which must first pass on the copy as it is, to fail for the reason given.
//   node scripts/mutate.js [WORD]    only the safeguards whose name has that word
import { spawnSync } from 'node:child_process';
import { cpSync, mkdtempSync, readFileSync, rmSync, symlinkSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';

const PACKAGE = join(import.meta.dirname, '..');

const ava = (file, ...flags) => ['node_modules/ava/entrypoints/cli.mjs', '--fail-fast', file, ...flags];
const SUITES = {
  simulation: ['scripts/simulate.js', '--count', '3000'],
  'directed simulation': ava('test/slow/reliability/directed-simulation.test.js'),
  'sync order': ava('test/slow/reliability/sync-order.test.js', '--match', '*a plan*'),
  anchors: ava('test/slow/daemon/anchors.test.js', '--match', '*older copy of ledger.db*'),
  budget: ava('test/daemon/budget.test.js', '--match', '*no record*'),
};

const MUTANTS = {
  'the sync of a folder after a rename': {
    edit: ['platform/files/durable.js', /(?<=function writeDurably[^]*?)syncPath\(dirname\(path\)\);/, ''],
    caughtBy: {
      simulation: /not synced|before a synced anchor/,
      'sync order': /the name of .* is not synced/,
    },
  },
  'the sync of stored copies': {
    edit: ['store/content-store.js', 'await syncPaths([...this.pending.values()]);', ''],
    caughtBy: {
      simulation: /stored copy of .* is not synced/,
      'sync order': /store\/blake3-\w+ was (safe|named)/,
    },
  },
  'the watch on mount points': {
    edit: ['daemon/sources/launch-mounts.js', "this.watch(launch).replaced('copies')", '[]'],
    caughtBy: {
      simulation: /its input was edited while it ran|did not read the frozen input|an edited input made/,
    },
  },
  'the sync of each commit': {
    edit: ['ledger/database.js', 'synchronous = FULL', 'synchronous = NORMAL'],
    caughtBy: { simulation: /before its intent was synced/, 'sync order': /ledger.db-wal was safe/ },
  },
  "the sync of a dead daemon's last commit": {
    edit: ['ledger/ledger.js', 'syncPath(`${home.ledger}-wal`);', ''],
    caughtBy: { 'directed simulation': /disagrees with its anchor/ },
  },
  "the check of the home's anchor": {
    edit: ['ledger/anchored.js', 'throw homeAnchorRefusal(home, cause);', ';'],
    caughtBy: { simulation: /rolled back was served/, anchors: /✘.*older copy/ },
  },
  'the charge for an unclosed attempt': {
    edit: ['projections/run/budget.js', 'Math.min(readingOn(countedTo, now), deadline)', 'countedTo.mono_ms'],
    caughtBy: { simulation: /spend is under the truth/, budget: /✘.*no record/ },
  },
  "the heartbeat's bound": {
    edit: ['projections/run/budget.js', 'mono_ms + bound_ms', 'mono_ms'],
    caughtBy: { simulation: /spend is under the truth/ },
  },
  'the reading of the heartbeat': {
    edit: ['executors/guard.js', 'readRecord(files.heartbeat, heartbeatRecord)', 'undefined'],
    caughtBy: { simulation: /ms of downtime beyond its bound/ },
  },
  "the fence of a run's jobs": {
    edit: ['scheduler/fence.js', 'isAlone ? Infinity', 'true ? Infinity'],
    caughtBy: { simulation: /may bring spend to/ },
  },
  'the charge for a job that left no record': {
    edit: ['scheduler/jobs.js', 'Math.min(elapsedMs, allowanceMs, livedMs)', 'chargedMs(run, launch)'],
    caughtBy: { simulation: /spend is under the truth/ },
  },
  'the sync of outputs that a full disk put off': {
    edit: ['daemon/integrity/late-sync.js', 'fsyncSync(fd);', ''],
    caughtBy: { simulation: /recorded before it was synced/ },
  },
};

function copyOfPackage() {
  const copy = mkdtempSync(join(tmpdir(), 'tritium-mutant-'));
  for (const name of ['ava.config.js', 'bin', 'dist', 'migrations', 'package.json', 'scripts', 'test'])
    cpSync(join(PACKAGE, name), join(copy, name), { recursive: true });
  for (const name of ['build', 'node_modules']) symlinkSync(join(PACKAGE, name), join(copy, name));
  return copy;
}

function runSuite(copy, name) {
  const args = SUITES[name];
  const isSlow = args.some((word) => word.startsWith('test/slow/'));
  const env = { ...process.env, FORCE_COLOR: '0', TRITIUM_SUITE: isSlow ? 'slow' : '' };
  const { status, stdout, stderr } = spawnSync(process.execPath, args, { cwd: copy, env, encoding: 'utf8' });
  return { passed: status === 0, output: stdout + stderr };
}

/** Returns the number of suites that missed it. */
function tryMutant(copy, name, { edit: [file, before, after], caughtBy }) {
  const path = join(copy, 'dist', file);
  const original = readFileSync(path, 'utf8');
  const mutated = original.replace(before, after);
  if (mutated === original) throw new Error(`dist/${file} no longer has ${before}; correct this script`);
  writeFileSync(path, mutated);
  const missed = Object.entries(caughtBy).filter(([suite, reason]) => {
    const { passed, output } = runSuite(copy, suite);
    const isCaught = !passed && reason.test(output);
    console.log(`without ${name}, ${suite}: ${isCaught ? 'caught' : `MISSED\n${output}`}`);
    return !isCaught;
  });
  writeFileSync(path, original);
  return missed.length;
}

const chosen = Object.entries(MUTANTS).filter(([name]) => name.includes(process.argv[2] ?? ''));
if (chosen.length === 0) throw new Error(`the safeguards are: ${Object.keys(MUTANTS).join('; ')}`);
const copy = copyOfPackage();
try {
  for (const suite of new Set(chosen.flatMap(([, { caughtBy }]) => Object.keys(caughtBy)))) {
    const { passed, output } = runSuite(copy, suite);
    if (!passed) throw new Error(`${suite} fails with nothing removed:\n${output}`);
    console.log(`with nothing removed, ${suite}: passes`);
  }
  const missed = chosen.map(([name, mutant]) => tryMutant(copy, name, mutant));
  process.exitCode = missed.some((count) => count > 0) ? 1 : 0;
} finally {
  rmSync(copy, { recursive: true });
}
