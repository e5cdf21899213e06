import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { Option, type Command } from 'commander';
import { driveRun, RunStopped, type DriveOptions } from '../../../cli/shared/drive-run.js';
import { ALWAYS_JSON, wholeNumber } from '../../../cli/shared/io.js';
import { TritiumError } from '../../../errors.js';
import { visibleGpus } from '../../../platform/hardware.js';
import { Home } from '../../../platform/home.js';
import { folderAnchorPath } from '../../../platform/run-folder.js';
import { ownEnvironment } from '../../../protocol/environment.js';
import { jsonText, readJson } from '../files.js';
import { checkPinned, modelFolders, readExperiment, type Experiment } from '../frozen.js';
import { requireGymPython, requirePython, ROLES } from '../python/environments.js';
import { STATUS_FILE, SUMMARY_TEXT_FILE } from '../rules/layout.js';
import type { ExperimentStatus } from '../rules/status.js';
import {
  experimentSubmission,
  GYM_FRONT_VARIABLE,
  QUALIFICATION_ONLY_VARIABLE,
  RUN_KEY,
} from '../submission.js';

interface RunFlags extends Pick<DriveOptions, 'detach' | 'fresh' | 'rewind'> {
  readonly plan: string;
  readonly python?: string;
  readonly gymPython?: string;
  readonly gym: 'nemo' | 'plain';
  readonly resume?: boolean;
  readonly qualificationOnly?: boolean;
}

function checkResumeFlags({ folder }: Experiment, { resume, fresh, rewind }: RunFlags): void {
  if (rewind !== undefined && !resume)
    throw new TritiumError('input', '--rewind goes with --resume; add that');
  const hasStarted = [folderAnchorPath({ folder, key: RUN_KEY }), join(folder, STATUS_FILE)].some(existsSync);
  if (hasStarted && !resume && !fresh)
    throw new TritiumError(
      'input',
      `the experiment in ${folder} has already started; continue with --resume`,
    );
  if (!hasStarted && resume)
    throw new TritiumError('input', `the experiment in ${folder} has not started; leave out --resume`);
}

/** Returns the variables that tell the stages this attempt's choices. The daemon keeps them for automatic resumes. */
async function attemptVariables(flags: RunFlags): Promise<Record<string, string>> {
  const python = await requirePython(flags.python);
  return {
    [ROLES.trainer.variable]: python,
    [ROLES.gym.variable]: await requireGymPython(
      flags.gym,
      flags.gymPython ?? (flags.gym === 'plain' ? (process.env[ROLES.gym.variable] ?? python) : undefined),
    ),
    [GYM_FRONT_VARIABLE]: flags.gym,
    [QUALIFICATION_ONLY_VARIABLE]: flags.qualificationOnly ? '1' : '',
    TRITIUM_HOME: new Home().path,
  };
}

async function requireDevice({ params }: Experiment): Promise<void> {
  if (params.training.device === 'cpu' || (await visibleGpus(ownEnvironment())).length > 0) return;
  throw new TritiumError(
    'input',
    'no GPU can be seen; check nvidia-smi and CUDA_VISIBLE_DEVICES, or prepare with --device cpu',
  );
}

async function run(flags: RunFlags): Promise<void> {
  const experiment = await readExperiment(flags.plan);
  const { folder, params } = experiment;
  checkResumeFlags(experiment, flags);
  Object.assign(process.env, await attemptVariables(flags));
  // After the first start, the daemon checks the models against the ledger.
  if (!flags.resume) for (const model of modelFolders(params)) await checkPinned(folder, model);
  await requireDevice(experiment);

  const carry = params.plan.budget_carry;
  const options = {
    ...flags,
    budgetCarry: carry ? join(folder, carry.path) : undefined,
    carryKey: carry?.key ?? undefined,
  };
  const written = () => readJson(join(folder, STATUS_FILE)) as ExperimentStatus;
  const { id, state } = await driveRun(experimentSubmission(experiment), options).catch((error: unknown) => {
    if (!(error instanceof RunStopped) || error.kind !== 'stopped' || error.status.closed) throw error;
    const isQualified =
      error.status.state === 'paused' &&
      flags.qualificationOnly &&
      written().status === 'qualification_completed';
    if (isQualified) return error.status;
    // The usual advice is to repeat the command, but an experiment needs --resume.
    error.message = `run ${error.status.id} is ${error.status.state}; continue with --resume`;
    throw error;
  });
  process.stdout.write(
    jsonText(state === 'running' || state === 'queued' ? { status: state, run: id } : written()),
  );
  if (state === 'paused')
    console.error('Resume qualification passed, and the run is paused. Continue with --resume.');
  if (state === 'completed') console.error(`The summary is ${join(folder, SUMMARY_TEXT_FILE)}`);
}

export const examples = [
  'experiment run --plan exp/experiment-plan.json',
  'experiment run --plan exp/experiment-plan.json --resume',
];

export function define(command: Command): void {
  command
    .requiredOption('--plan <file>', 'its experiment-plan.json')
    .option('--gym-python <path>', ROLES.gym.help)
    .addOption(
      new Option('--gym <front>', "NeMo Gym, or the standard library's server")
        .choices(['nemo', 'plain'])
        .default('nemo'),
    )
    .option('--python <path>', ROLES.trainer.help)
    .option('--resume', 'continue an experiment that has started, or re-attach to it')
    .option('--qualification-only', 'pause once resume qualification has passed')
    .option('--detach', 'return once the run has started')
    .addOption(
      new Option(
        '--fresh',
        'start again with the whole budget; the old run and its looks at TEST stay in the ledger',
      ).conflicts('resume'),
    )
    .option('--rewind <step>', 'with --resume: discard the interim checkpoints after this step', wholeNumber)
    .option('--json', ALWAYS_JSON)
    .action(run);
}
