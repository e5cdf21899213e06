/** The `tritium` program and its list of commands. Only the command that is typed gets loaded. */
import type { Command } from 'commander';
import { RECIPES } from '../recipes/index.js';
import {
  addCommands,
  loadCommand,
  newProgram,
  runProgram,
  type CommandEntry,
  type CommandModule,
} from './shared/command.js';

/** A built-in command's file is named after it: `audit key` is in commands/audit/key.ts. */
function builtIn(descriptions: Readonly<Record<string, string | undefined>>): CommandEntry[] {
  return Object.entries(descriptions).map(([path, description]) => ({
    path,
    description,
    load: () => import(`./commands/${path.replace(' ', '/')}.js`) as Promise<CommandModule>,
  }));
}

/** The commands, by the heading under which `--help` lists them. */
const COMMANDS: Readonly<Record<string, readonly CommandEntry[]>> = {
  'Run your own work:': builtIn({
    init: 'write a starter plan that runs as it is',
    check: 'validate a plan without running it',
    run: 'start a plan, or resume or re-attach to its run',
    pause: 'stop a run so that it can be resumed',
    cancel: 'stop a run permanently',
    amend: 'accept a changed plan, input or output, and record why',
    discard: "move a run's work in doubt to recovery/",
    checkout: 'write out the plan and sources as a run had them',
    carry: 'close a run, and sign its spent time over to a successor',
  }),
  'Monitor it:': builtIn({
    status: 'show the progress of runs, and what to do next',
    log: "print the ledger's events",
    logs: 'print the output of a stage or service',
    runs: 'list runs with their parameters and last metrics, sorted and filtered',
    diff: 'show how two runs differ: parameters, sources, packages and results',
    ui: 'serve a live page of every run, for a browser',
    report: 'write an HTML report of a run, or compare several',
    metrics: "print a run's metrics as CSV, one row per step",
  }),
  'Prove it:': [
    ...builtIn({ verify: 'check the hash chain, its signatures and every byte of evidence' }),
    {
      path: 'audit',
      description: 'produce and check proofs for an auditor',
      examples: ['audit key > ledger.key', 'audit export tune --output tune.bundle --evidence'],
    },
    ...builtIn({
      'audit key': "print the ledger's verifier key, for `verify --key`",
      'audit rotate': "replace the ledger's key, and record why",
      'audit anchor': 'print the newest signed head, for `verify --anchor`',
      'audit prove': 'print an inclusion or consistency proof for the newest signed head',
      'audit attest': "sign and print the SLSA provenance of a completed run's outputs",
      'audit sign': 'write an OpenSSF model signature of a sealed output',
      'audit card': 'write a Hugging Face model card of a sealed output, from the ledger',
      'audit export': "write a run's history as one file that `verify` checks anywhere",
      'audit unpack': 'verify a bundle, then extract its files and its report',
      'audit why': 'find a file in the ledger or a bundle by its content, and show what it was made from',
      'audit replay': 'repeat training steps or a deterministic stage, and compare digests',
      'audit replay-jailed': undefined,
      'audit looks': 'list every run that was given this content, under any name',
    }),
  ],
  'Make a model:': RECIPES.flatMap(({ commands }) => commands),
  'Set things up:': builtIn({
    setup: 'create the Python environments that recipes need',
    doctor: 'show what this installation is missing, and how to get it',
    completion: 'print a shell script that completes commands, flags and runs',
    complete: undefined,
    schema: "print a file format's JSON Schema, for editors",
    units: 'write systemd units for tritiumd',
  }),
  'Maintain the ledger:': builtIn({
    gc: 'list the old checkpoints, caches and recovery/ entries that --delete would remove',
    hook: 'show the notification hook and its last result',
    backup: 'copy the ledger with its blobs, anchors and key, even while the daemon runs',
    recover: 'continue after the ledger was lost or damaged, keeping the anchored spend',
  }),
};

/** What to type for the verbs of other job runners, and for subcommands typed alone. The nearest spelling would suggest `setup` for `stop`. */
const OTHER_VERBS: readonly (readonly [RegExp, string])[] = [
  [/^(stop|kill)$/, '`tritium pause RUN` stops a run for now, and `tritium cancel RUN` for good'],
  [/^(start|resume|restart)$/, '`tritium run` starts a run, and resumes it when repeated'],
  [/^(ls|list|ps)$/, '`tritium runs` lists the runs'],
  [/^score$/, '`tritium campaign score` prints a perplexity'],
  [/^export$/, '`tritium campaign export` exports a model, and `tritium audit export` a run'],
];

function withRemedy(error: string): string {
  const verb = /^error: unknown command '(\w+)'/.exec(error)?.[1] ?? '';
  const remedy = OTHER_VERBS.find(([verbs]) => verbs.test(verb))?.[1];
  return remedy === undefined ? error : `error: unknown command '${verb}'; ${remedy}\n`;
}

export function commandLine(): Command {
  const program = newProgram().configureOutput({ outputError: (text, write) => write(withRemedy(text)) });
  for (const [heading, entries] of Object.entries(COMMANDS))
    addCommands(program.commandsGroup(heading), entries);
  return program
    .commandsGroup('Set things up:')
    .helpCommand('help [command]', "show a command's flags and examples");
}

export function main(argv: readonly string[]): Promise<void> {
  return runProgram(commandLine(), argv, (program) => loadCommand(program, argv.slice(2)));
}
