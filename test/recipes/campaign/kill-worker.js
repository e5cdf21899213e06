// Loaded through NODE_OPTIONS. A stage's nth launch dies by SIGKILL just before its nth write.
// $KILLS/STAGE lists the calls that were cut off. With $KILL_ALL, the guard and the daemon die first.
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
const { KILLS, KILL_ALL, KILL_STAGE, TRITIUM_HOME } = process.env;
const [action, stage] = process.argv.slice(-2);

/** Each launch must count the same calls, or the kills would skip some. */
function counts(name, [, contents, options], previous) {
  // Other removals clear up after an earlier launch.
  if (name === 'rmSync') return previous === 'linkSync' || previous === 'renameSync';
  // Progress comes by the clock, and appending calls writeFileSync in its turn.
  return !String(contents).includes('"progress"') && !(name === 'writeFileSync' && options?.flag === 'a');
}

function die(stageLog, call) {
  fs.writeSync(fs.openSync(stageLog, 'a'), `${call}\n`);
  const daemon = Number(fs.readFileSync(join(TRITIUM_HOME, 'tritiumd.pid'), 'utf8'));
  for (const pid of [...(KILL_ALL ? [daemon, process.ppid] : []), process.pid]) process.kill(pid, 'SIGKILL');
}

function killAt(stageLog) {
  let allowed = fs.existsSync(stageLog) ? fs.readFileSync(stageLog, 'utf8').split('\n').length - 1 : 0;
  let previous;
  for (const name of WRITES) {
    const write = fs[name];
    fs[name] = (...given) => {
      if (counts(name, given, previous) && allowed-- === 0) die(stageLog, name);
      previous = name;
      return write(...given);
    };
  }
  syncBuiltinESMExports();
}

if (action === 'stage' && stage === (KILL_STAGE ?? stage)) killAt(join(KILLS, stage));
