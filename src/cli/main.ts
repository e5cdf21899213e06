/** `tritium`. Each verb's code is loaded only when it is used, so that `status` starts fast. */
import { Command, CommanderError, Option } from 'commander';
import { errorCode, EXIT_STATUS, expectedFailure } from '../events/errors.js';
import { packageVersion } from '../platform/installation.js';
import { printable, printableJson } from '../views/format.js';
import { lazily, reasonText, RUN, wholeNumber } from './arguments.js';
import { addAuditCommands, withTrustFlags } from './audit/commands.js';
import { addCampaignCommands } from './campaign/commands.js';
import { addEngineSetup } from './campaign/engine-options.js';
import { addExperimentCommands } from './experiment/commands.js';

type Verb = (name: string, description: string) => Command;

function addRunVerbs(verb: Verb): void {
  verb('run', 'start, resume or re-attach to a plan: the same command')
    .argument('<plan>', 'a YAML or JSON file')
    .option('--detach', "print the run's id and return while it goes on")
    .option('--fresh', 'start again in the same folder; the old run stays in the ledger')
    .option('--rewind <step>', 'discard the checkpoints of later steps first', wholeNumber)
    .option('--budget-carry <file>', "start from a predecessor's spend and deadline (see `tritium carry`)")
    .option('--carry-key <key>', 'the verifier key that must have signed that carry')
    .action(lazily(async () => (await import('./run.js')).run));
  verb('check', 'validate a plan and run nothing')
    .argument('<plan>', 'a YAML or JSON file')
    .action(lazily(async () => (await import('./check.js')).check));
  verb('pause', 'stop a run so that it can be resumed')
    .argument('<run>', RUN)
    .action(lazily(async () => (await import('./halt.js')).pause));
  verb('cancel', 'stop a run for good')
    .argument('<run>', RUN)
    .action(lazily(async () => (await import('./halt.js')).cancel));
  verb('amend', 'accept a changed plan, input or output, on the record')
    .argument('<run>', RUN)
    .requiredOption('--reason <text>', 'why', reasonText)
    .action(lazily(async () => (await import('./amend.js')).amend));
  verb('carry', 'close a run, and sign what it spent for a successor')
    .argument('<run>', RUN)
    .requiredOption('--output <file>', 'where the carry goes')
    .action(lazily(async () => (await import('./carry.js')).carry));
}

function addReadingVerbs(verb: Verb): void {
  verb('status', 'show runs, their stages and their budgets')
    .argument('[run]', RUN)
    .option('--watch', 'keep showing it until nothing is running')
    .addOption(
      new Option('--at <seq>', 'show it as it stood at this event').argParser(wholeNumber).conflicts('watch'),
    )
    .action(lazily(async () => (await import('./status.js')).status));
  verb('log', "print the ledger's events")
    .argument('[run]', RUN)
    .action(lazily(async () => (await import('./log.js')).log));
  verb('logs', 'print what a stage or service wrote')
    .argument('<run>', RUN)
    .argument('[stage]', 'by default, all of them')
    .action(lazily(async () => (await import('./logs.js')).logs));
  withTrustFlags(verb('verify', 'replay the chain, check its signatures and read every byte of evidence'))
    .argument('[bundle]', "a file from `audit export`; by default the home's ledger")
    .option('--run <run>', "check this run's files only")
    .option('--dir <dir>', "where the run's folder is now")
    .option('--no-evidence', 'check the ledger alone')
    .option('--offline', 'ask no witness')
    .action(lazily(async () => (await import('./verify.js')).verify));
}

function addOperatorVerbs(verb: Verb): void {
  verb('backup', 'copy the ledger, its blobs, anchors and key while the daemon works')
    .requiredOption('--output <dir>', 'a folder that does not exist yet')
    .action(lazily(async () => (await import('./backup.js')).backup));
  verb('recover', 'go on after the ledger was lost or damaged, keeping the anchored spend')
    .argument('[folders...]', 'run folders whose anchors the ledger does not extend')
    .requiredOption('--reason <text>', 'what happened', reasonText)
    .action(lazily(async () => (await import('./recover.js')).recover));
  verb('units', 'write systemd units for tritiumd')
    .requiredOption('--folder <dir...>', 'the folders in which runs may lie')
    .requiredOption('--output <dir>', 'such as ~/.config/systemd/user or /etc/systemd/system')
    .option('--system', 'write the hardened template tritiumd@USER instead of a user unit')
    .option('--user-home <dir>', "with --system: each user's home folder, where %i is the user", '/home/%i')
    .option('--force', 'replace units that differ')
    .action(lazily(async () => (await import('./units.js')).units));
}

function commandLine(): Command {
  const program = new Command('tritium')
    .description(
      'Runs model training so that it survives crashes, stays inside a time budget and can be audited.',
    )
    .version(packageVersion())
    .exitOverride();
  const verb: Verb = (name, description) =>
    program.command(name).description(description).option('--json', 'print the result as JSON');
  addCampaignCommands(program);
  addExperimentCommands(program);
  addEngineSetup(program);
  addRunVerbs(verb);
  addReadingVerbs(verb);
  addAuditCommands(program);
  addOperatorVerbs(verb);
  return program;
}

function exitStatusOf(error: unknown, json: boolean): number {
  if (error instanceof CommanderError) return error.exitCode === 0 ? 0 : EXIT_STATUS.input;
  const failure = expectedFailure(error);
  if (!failure) {
    console.error('tritium met a defect of its own; please report it with this trace:\n', error);
    return EXIT_STATUS.unestablished;
  }
  process.stderr.write(`${printable(failure.message).replace(/^/gm, 'tritium: ')}\n`);
  const { status } = error as { status?: object };
  if (json) process.stdout.write(`${printableJson({ ...status, error: failure }, 2)}\n`);
  return EXIT_STATUS[failure.kind];
}

export async function main(argv: readonly string[]): Promise<void> {
  // A reader that has seen enough, such as `head`, is no failure.
  process.stdout.on('error', (error) =>
    process.exit(errorCode(error) === 'EPIPE' ? undefined : EXIT_STATUS.storage),
  );
  process.stderr.on('error', () => undefined);
  try {
    await commandLine().parseAsync(argv);
  } catch (error) {
    process.exitCode = exitStatusOf(error, argv.includes('--json'));
  }
}
