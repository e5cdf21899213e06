/** Runs a subject on the real binaries, with a fault at one call of each stretch, until it completes. */
import { execFileSync } from 'node:child_process';
import { existsSync, readdirSync, readFileSync, statSync, writeFileSync } from 'node:fs';
import { constants } from 'node:os';
import { join, relative } from 'node:path';
import { verifyHome } from '../../dist/audit/verify.js';
import { Client } from '../../dist/client/client.js';
import { TritiumError } from '../../dist/errors.js';
import { sha256 } from '../support/plans.js';

export const FAULTS = { kill: 0, ENOSPC: constants.errno.ENOSPC, EIO: constants.errno.EIO };
const MAX_COMMANDS = 20;

/** Compiles the library that injects the faults, and gives its path. */
export function buildInjector(folder) {
  const library = join(folder, 'fault.so');
  const source = join(import.meta.dirname, 'fault.cc');
  execFileSync('c++', ['-std=c++20', '-O1', '-shared', '-fPIC', '-Wl,--as-needed', '-o', library, source]);
  return library;
}

/** With call 0 there is no fault, and every call is noted. */
export function arm(box, { injector, call = 0, fault = 'kill' }) {
  // It lies beside the folder, so that the injector's own journal is not counted.
  const control = join(injector, `../control-${box.root.slice(-6)}`);
  writeFileSync(control, Buffer.alloc(128));
  const chosen = { FAULT_CALL: String(call), FAULT_ERRNO: String(FAULTS[fault]) };
  Object.assign(box.env, { LD_PRELOAD: injector, FAULT_CONTROL: control, FAULT_FOLDER: box.root, ...chosen });
  return () =>
    (existsSync(`${control}.calls`) ? readFileSync(`${control}.calls`, 'utf8') : '')
      .split('\n')
      .slice(0, -1)
      .map((line) => line.split('\t'))
      .map(([stretch, number, name, path]) => ({
        stretch,
        number: Number(number),
        name,
        path: relative(box.root, path),
      }));
}

/** Repeats the command as a user would, and gives the failures that the user was shown. */
export async function complete(box, subject) {
  // A client hands its own environment to the daemon that it starts.
  const [own, client, failures] = [process.env, new Client({ home: box.home, anchors: '' }), []];
  process.env = Object.fromEntries(Object.entries(box.env).filter(([, value]) => value !== undefined));
  try {
    while (failures.length < MAX_COMMANDS) {
      try {
        const { status, after } = await client.submit(subject.submission(box));
        const { state, failure } = await client.follow(status.id, { after });
        if (state === 'completed') return failures;
        failures.push(failure ?? { kind: state, message: `it is ${state}` });
      } catch (error) {
        if (!(error instanceof TritiumError)) throw error;
        failures.push({ kind: error.kind, message: error.message });
      }
    }
    throw new Error(`it never completed: ${failures.at(-1).message}`);
  } finally {
    process.env = own;
  }
}

function filesIn(folder) {
  return readdirSync(folder, { recursive: true }).filter((name) =>
    statSync(join(folder, name), { throwIfNoEntry: false })?.isFile(),
  );
}

/** All that must be the same however the run was disturbed. */
export async function outcomeOf(box, subject) {
  const results = filesIn(box.work).filter((name) => !/(^|\/)(\.tritium|recovery)\//.test(name));
  const digestOf = (name) => (subject.varies.test(name) ? 'varies' : sha256(readFileSync(box.path(name))));
  const events = box.events();
  const dataOf = (wanted) => events.flatMap(({ type, data }) => (type === wanted ? [data] : []));
  return {
    files: Object.fromEntries(results.sort().map((name) => [name, digestOf(name)])),
    summary: subject.summary(box),
    runs: dataOf('run.created').length,
    sealed: dataOf('stage.sealed').map(({ stage }) => stage),
    junk: filesIn(box.root).filter(
      (name) => /\.tmp-|environment\.json$/.test(name) && !name.includes('recovery/'),
    ),
    problems: (await verifyHome(new Client({ home: box.home, anchors: '' }).home)).problems.map(
      ({ message }) => message,
    ),
  };
}

/** Gives the calls that were noted, the failures that were shown, and the outcome. */
export async function trial(subject, options) {
  const box = await subject.make({ teardown() {} });
  const noted = arm(box, options);
  try {
    const failures = await complete(box, subject);
    const outcome = await outcomeOf(box, subject);
    return { calls: noted(), failures, outcome };
  } catch (error) {
    return { calls: noted(), failures: [], outcome: { error: error.stack } };
  } finally {
    await box.remove();
  }
}
