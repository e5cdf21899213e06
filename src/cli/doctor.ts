import { execFile } from 'node:child_process';
import { promisify } from 'node:util';
import { errorMessage, EXIT_STATUS } from '../errors.js';
import { visibleGpus } from '../platform/gpus.js';
import { Home } from '../platform/home.js';
import { builtPath } from '../platform/installation.js';
import { hasUserManager } from '../platform/systemd.js';
import { temporaryHomeWarning } from '../platform/temporary-home.js';
import { findPython } from '../recipes/campaign/engine/torch/python.js';
import {
  defaultPython,
  driftOf,
  probePython,
  ROLES,
  unfitness,
  type Role,
} from '../recipes/experiment/environments.js';
import { counted, table } from '../views/format.js';
import { printResult, type JsonFlag } from './shared/output.js';
import { systemdNotes } from './systemd-notes.js';

const NATIVE = ['tritium-guard', 'tritium-exec', 'tritium_os.node', 'tritium_engine.node'];

/** Triton builds a small C module when it first runs. This prints what that build would lack. */
const TRITON_BUILD_PROBE = `import os, shutil, sysconfig
if not (os.environ.get("CC") or shutil.which("gcc") or shutil.which("clang")):
    print("a C compiler (install gcc)")
scheme = sysconfig.get_default_scheme().replace("posix_local", "posix_prefix")
if not os.path.exists(os.path.join(sysconfig.get_path("include", scheme), "Python.h")):
    print("Python.h (install python3-dev)")`;

interface Finding {
  readonly name: string;
  /** A `note` stops nothing. */
  readonly state: 'ok' | 'note' | 'missing';
  readonly detail: string;
}

function nativeFinding(): Finding {
  try {
    NATIVE.forEach(builtPath);
    return { name: 'native', state: 'ok', detail: 'the guard and the addons are built' };
  } catch (error) {
    return { name: 'native', state: 'missing', detail: errorMessage(error) };
  }
}

async function pythonFinding(name: Role, given: string | undefined): Promise<Finding> {
  const command = given ?? defaultPython(name);
  const found = await probePython(command, name);
  const problem = unfitness(found, ROLES[name]);
  if (!found || problem !== undefined) {
    const need =
      name === 'gym' ? 'experiments need it unless run with --gym plain' : 'only experiments need it';
    return {
      name,
      state: 'missing',
      detail: `${command} ${String(problem)}; ${need}: run \`tritium setup\``,
    };
  }
  const drift = driftOf(found, name);
  if (drift.length > 0)
    return { name, state: 'note', detail: `${command} differs from the pins: ${drift.join('; ')}` };
  return { name, state: 'ok', detail: `${command}, Python ${found.version.join('.')}` };
}

async function gpuFinding(): Promise<Finding> {
  const { length } = await visibleGpus(process.env as Record<string, string>);
  if (length > 0) return { name: 'gpu', state: 'ok', detail: `${counted(length, 'GPU')} can be seen` };
  return { name: 'gpu', state: 'note', detail: 'none can be seen; prepare experiments with --device cpu' };
}

/** Campaigns run without it, so its lack is only a note. */
async function engineFinding(): Promise<Finding> {
  try {
    const python = await findPython('cuda');
    const { stdout } = await promisify(execFile)(python, ['-c', TRITON_BUILD_PROBE]);
    const detail = `${python} has the packages for campaigns on GPUs`;
    if (stdout === '') return { name: 'engine', state: 'ok', detail };
    const lacking = stdout.trim().replace('\n', ' and ');
    return { name: 'engine', state: 'note', detail: `${detail}, but Triton also needs ${lacking}` };
  } catch (error) {
    return { name: 'engine', state: 'note', detail: `only for campaigns on GPUs: ${errorMessage(error)}` };
  }
}

function homeFindings(): Finding[] {
  const detail = temporaryHomeWarning(new Home());
  return detail === undefined ? [] : [{ name: 'home', state: 'note', detail }];
}

async function systemdFindings(): Promise<Finding[]> {
  if (!hasUserManager()) return [];
  const notes = await systemdNotes();
  if (notes.length > 0) return notes.map((detail) => ({ name: 'systemd', state: 'note', detail }));
  return [{ name: 'systemd', state: 'ok', detail: 'stages outlive a logout, and a shutdown waits for them' }];
}

export async function doctor(flags: JsonFlag & { python?: string; gymPython?: string }): Promise<void> {
  const checks = [
    nativeFinding(),
    ...(
      await Promise.all([
        pythonFinding('trainer', flags.python),
        pythonFinding('gym', flags.gymPython),
        gpuFinding(),
        Promise.resolve(homeFindings()),
        systemdFindings(),
        engineFinding(),
      ])
    ).flat(),
  ];
  const ok = checks.every(({ state }) => state !== 'missing');
  const verdict =
    !ok && checks[0]?.state === 'ok'
      ? ['', 'It is ready for plans and campaigns, but not for experiments.']
      : [];
  printResult(flags, { ok, checks }, () =>
    [...table(checks.map(({ name, state, detail }) => [name, state, detail])), ...verdict].join('\n'),
  );
  if (!ok) process.exitCode = EXIT_STATUS.unestablished;
}
