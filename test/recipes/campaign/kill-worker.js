// Loaded through NODE_OPTIONS. A stage's nth launch dies by SIGKILL just before its nth write.
// $KILLS/STAGE lists the calls that were cut off. At every $KILL_ALL_EVERY-th of them, the guard and the daemon die
// first; $KILLS/victims has a line for each kill that says which it was.
// With $KILL_STRIDE, that many more writes pass in each launch, except in the export.
// With $KILL_AFTER, the only kill comes just after a spool line that holds this text.
import assert from 'node:assert/strict';
import fs from 'node:fs';
import { syncBuiltinESMExports } from 'node:module';
import { join } from 'node:path';

const WRITES = [
  'appendFileSync',
  'fsyncSync',
  'linkSync',
  'renameSync',
  'rmSync',
  'truncateSync',
  'writeFileSync',
];
const { KILLS, KILL_ALL_EVERY, KILL_STRIDE = '1', KILL_AFTER } = process.env;
const [action, stage] = process.argv.slice(-2);

/** Each launch must count the same calls, or the kills would skip some. */
function counts(name, [, contents, options], previous) {
  // Other removals clear up after an earlier launch.
  if (name === 'rmSync') return previous === 'linkSync' || previous === 'renameSync';
  // Progress comes by the clock, and appending calls writeFileSync in its turn.
  return !String(contents).includes('"progress"') && !(name === 'writeFileSync' && options?.flag === 'a');
}

/** The home's pid file is hidden from a stage, so the daemon is found as the guard's parent. */
function daemonPid() {
  const [, pid] = /^PPid:\s+(\d+)/m.exec(fs.readFileSync(`/proc/${process.ppid}/status`, 'utf8'));
  assert.match(fs.readFileSync(`/proc/${pid}/cmdline`, 'utf8'), /tritiumd/);
  return Number(pid);
}

function die(stageLog, call, withAll) {
  fs.writeSync(fs.openSync(join(KILLS, 'victims'), 'a'), withAll ? 'all\n' : 'worker\n');
  fs.writeSync(fs.openSync(stageLog, 'a'), `${call}\n`);
  for (const pid of [...(withAll ? [daemonPid(), process.ppid] : []), process.pid])
    process.kill(pid, 'SIGKILL');
}

function killAt(stageLog) {
  const earlier = fs.existsSync(stageLog) ? fs.readFileSync(stageLog, 'utf8').split('\n').length - 1 : 0;
  const withAll = KILL_ALL_EVERY !== undefined && (earlier + 1) % Number(KILL_ALL_EVERY) === 0;
  let allowed = earlier * (stage === 'export' ? 1 : Number(KILL_STRIDE));
  let previous;
  for (const name of WRITES) {
    const write = fs[name];
    fs[name] = (...given) => {
      if (counts(name, given, previous) && allowed-- === 0) die(stageLog, name, withAll);
      previous = name;
      return write(...given);
    };
  }
  syncBuiltinESMExports();
}

function killAfter(stageLog) {
  const append = fs.appendFileSync;
  fs.appendFileSync = (path, line, options) => {
    append(path, line, options);
    if (line.includes(KILL_AFTER)) die(stageLog, 'none', false);
  };
  syncBuiltinESMExports();
}

if (action === 'stage') (KILL_AFTER ? killAfter : killAt)(join(KILLS, stage));
