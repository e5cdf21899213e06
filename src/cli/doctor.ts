import { findPython } from '../campaign/engine/torch/python.js';
import { errorMessage, EXIT_STATUS } from '../events/errors.js';
import {
  defaultPython,
  driftOf,
  probePython,
  ROLES,
  unfitness,
  type Role,
} from '../experiment/environments.js';
import { visibleGpus } from '../platform/gpus.js';
import { builtPath } from '../platform/installation.js';
import { counted, table } from '../views/format.js';
import { printResult, type JsonFlag } from './output.js';

const NATIVE = ['tritium-guard', 'tritium_os.node', 'tritium_engine.node'];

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
    return {
      name: 'engine',
      state: 'ok',
      detail: `${await findPython('cuda')} has the packages for campaigns on GPUs`,
    };
  } catch (error) {
    return { name: 'engine', state: 'note', detail: `only for campaigns on GPUs: ${errorMessage(error)}` };
  }
}

export async function doctor(flags: JsonFlag & { python?: string; gymPython?: string }): Promise<void> {
  const checks = [
    nativeFinding(),
    ...(await Promise.all([
      pythonFinding('trainer', flags.python),
      pythonFinding('gym', flags.gymPython),
      gpuFinding(),
      engineFinding(),
    ])),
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
