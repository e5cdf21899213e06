/** `tritium`. Each verb's code is loaded only when it is used. */
import { Argument, type Command } from 'commander';
import { addCampaignCommands } from '../recipes/campaign/commands/commands.js';
import { addEngineSetup } from '../recipes/campaign/commands/engine-options.js';
import { addExperimentCommands } from '../recipes/experiment/commands/commands.js';
import { addAuditCommands, withTrustFlags } from './audit/commands.js';
import { addHelp } from './help.js';
import { runProgram, type Verb } from './program.js';
import { addReportVerbs } from './report-commands.js';
import { SCHEMAS } from './schemas.js';
import { lazily, reasonText, repeated, RUN, wholeNumber } from './shared/arguments.js';
import { statusVerb } from './status-verb.js';
import { addUpkeepVerbs } from './upkeep-commands.js';

const SET_UP = 'Set things up:';

function addRunVerbs(verb: Verb): void {
  verb('init', 'write a first plan, which runs as it is')
    .argument('[folder]', 'where it goes', '.')
    .action(lazily(async () => (await import('./init.js')).init));
  verb('check', 'validate a plan and run nothing')
    .argument('<plan>', 'a YAML or JSON file')
    .action(lazily(async () => (await import('./check.js')).check));
  verb('run', 'start, resume or re-attach to a plan: the same command')
    .argument('<plan>', 'a YAML or JSON file')
    .option('--detach', "print the run's id and return while it goes on")
    .option('--fresh', 'start again in the same folder; the old run stays in the ledger')
    .option('--rewind <step>', 'discard the checkpoints of later steps first', wholeNumber)
    .option('--budget-carry <file>', "start from a predecessor's spend and deadline (see `tritium carry`)")
    .option('--carry-key <key>', 'the verifier key that must have signed that carry')
    .action(lazily(async () => (await import('./run.js')).run));
  verb('pause', 'stop a run so that it can be resumed')
    .argument('<run>', RUN)
    .action(lazily(async () => (await import('./halt.js')).pause));
  verb('cancel', 'stop a run for good')
    .argument('<run>', RUN)
    .action(lazily(async () => (await import('./halt.js')).cancel));
  verb('amend', 'accept a changed plan, input or output, on the record')
    .argument('<run>', RUN)
    .option('--reason <text>', 'why; needed unless it is a dry run', reasonText)
    .option(
      '--keep <stage>',
      'that stage keeps its seal or its checkpoints, in doubt or not; may be repeated',
      repeated,
    )
    .option('--dry-run', 'only show what has changed, and which work that would void')
    .option('--yes', 'on a terminal, do not ask before voiding seals or checkpoints')
    .action(lazily(async () => (await import('./amend.js')).amend));
  verb('discard', 'move to recovery/ what stages wrote after an input changed under them')
    .argument('<run>', RUN)
    .action(lazily(async () => (await import('./discard.js')).discard));
  verb('carry', 'close a run, and sign what it spent for a successor')
    .argument('<run>', RUN)
    .requiredOption('--output <file>', 'where the carry goes')
    .action(lazily(async () => (await import('./carry.js')).carry));
}

function addReadingVerbs(verb: Verb): void {
  statusVerb(verb).action(lazily(async () => (await import('./status.js')).status));
  verb('log', "print the ledger's events")
    .argument('[run]', RUN)
    .action(lazily(async () => (await import('./log.js')).log));
  verb('logs', 'print what a stage or service wrote')
    .argument('<run>', RUN)
    .argument('[stage]', 'by default, all of them')
    .action(lazily(async () => (await import('./logs.js')).logs));
}

function addVerify(verb: Verb): void {
  withTrustFlags(verb('verify', 'replay the chain, check its signatures and read every byte of evidence'))
    .argument('[bundle]', "a file from `audit export`; by default the home's ledger")
    .option('--run <run>', "check this run's files only")
    .option('--dir <dir>', "where the run's folder is now")
    .option('--no-evidence', 'check the ledger alone')
    .option('--offline', 'ask no witness')
    .action(lazily(async () => (await import('./verify.js')).verify));
}

function addSetUpVerbs(verb: Verb, program: Command): void {
  verb('completion', 'print the script with which a shell completes verbs, flags and runs')
    .addArgument(new Argument('<shell>', 'which shell').choices(['bash', 'zsh', 'fish']))
    .action(lazily(async () => (await import('./completion/completion.js')).completion));
  program
    .command('complete', { hidden: true })
    .argument('[words...]')
    .action(lazily(async () => (await import('./completion/complete.js')).complete));
  verb('schema', 'print the JSON Schema with which an editor completes a file')
    .addArgument(new Argument('<kind>', 'which kind of file').choices(Object.keys(SCHEMAS)))
    .option('--path', 'print where the installed copy is instead')
    .action(lazily(async () => (await import('./schema.js')).schema));
  verb('units', 'write systemd units for tritiumd')
    .requiredOption('--folder <dir...>', 'the folders in which runs may lie')
    .requiredOption('--output <dir>', 'such as ~/.config/systemd/user or /etc/systemd/system')
    .option('--system', 'write the hardened template tritiumd@USER instead of a user unit')
    .option('--user-home <dir>', "with --system: each user's home folder, where %i is the user", '/home/%i')
    .option('--force', 'replace units that differ')
    .action(lazily(async () => (await import('./units.js')).units));
}

function addOperatorVerbs(verb: Verb): void {
  verb('backup', 'copy the ledger, its blobs, anchors and key while the daemon works')
    .requiredOption('--output <dir>', 'a folder that does not exist yet')
    .action(lazily(async () => (await import('./backup.js')).backup));
  verb('recover', 'go on after the ledger was lost or damaged, keeping the anchored spend')
    .argument('[folders...]', 'run folders whose anchors the ledger does not extend')
    .requiredOption('--reason <text>', 'what happened', reasonText)
    .action(lazily(async () => (await import('./recover.js')).recover));
}

export function addVerbs(verb: Verb, program: Command): void {
  program.commandsGroup('Run your own work:');
  addRunVerbs(verb);
  program.commandsGroup('See how it goes:');
  addReadingVerbs(verb);
  addReportVerbs(verb);
  program.commandsGroup('Prove it:');
  addVerify(verb);
  addAuditCommands(program);
  program.commandsGroup('Make a model:');
  addCampaignCommands(program);
  addExperimentCommands(program);
  addEngineSetup(program);
  program.commandsGroup(SET_UP);
  for (const each of program.commands) if (['setup', 'doctor'].includes(each.name())) each.helpGroup(SET_UP);
  addSetUpVerbs(verb, program);
  program.commandsGroup('Look after the ledger:');
  addUpkeepVerbs(verb);
  addOperatorVerbs(verb);
  program.commandsGroup(SET_UP).helpCommand('help [verb]', "show a verb's flags and examples");
  addHelp(program);
}

export function main(argv: readonly string[]): Promise<void> {
  return runProgram(argv, addVerbs);
}
