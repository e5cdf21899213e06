/** The `tritium` program and its list of commands. Only the command that is typed gets loaded. */
import type { Command } from 'commander';
import { RECIPES } from '../recipes/index.js';
import { newProgram, runProgram } from './program.js';
import { addCommands, loadCommand, type CommandEntry } from './shared/command.js';

/** By the heading under which `--help` lists them. */
const COMMANDS: Readonly<Record<string, readonly CommandEntry[]>> = {
  'Run your own work:': [
    {
      path: 'init',
      description: 'write a first plan, which runs as it is',
      load: () => import('./commands/init.js'),
    },
    {
      path: 'check',
      description: 'validate a plan and run nothing',
      load: () => import('./commands/check.js'),
    },
    {
      path: 'run',
      description: 'start, resume or re-attach to a plan: the same command',
      load: () => import('./commands/run.js'),
    },
    {
      path: 'pause',
      description: 'stop a run so that it can be resumed',
      load: () => import('./commands/pause.js'),
    },
    { path: 'cancel', description: 'stop a run for good', load: () => import('./commands/cancel.js') },
    {
      path: 'amend',
      description: 'accept a changed plan, input or output, on the record',
      load: () => import('./commands/amend.js'),
    },
    {
      path: 'discard',
      description: 'move to recovery/ what stages wrote after an input changed under them',
      load: () => import('./commands/discard.js'),
    },
    {
      path: 'carry',
      description: 'close a run, and sign what it spent for a successor',
      load: () => import('./commands/carry.js'),
    },
  ],
  'See how it goes:': [
    {
      path: 'status',
      description: 'show how far along runs are, and what to do next',
      load: () => import('./commands/status.js'),
    },
    { path: 'log', description: "print the ledger's events", load: () => import('./commands/log.js') },
    {
      path: 'logs',
      description: 'print what a stage or service wrote',
      load: () => import('./commands/logs.js'),
    },
    {
      path: 'report',
      description: 'draw a run as one HTML file, or compare several',
      load: () => import('./commands/report.js'),
    },
    {
      path: 'metrics',
      description: "print a run's metrics as CSV, one row a step",
      load: () => import('./commands/metrics.js'),
    },
  ],
  'Prove it:': [
    {
      path: 'verify',
      description: 'replay the chain, check its signatures and read every byte of evidence',
      load: () => import('./commands/verify.js'),
    },
    {
      path: 'audit',
      description: 'give an auditor proof, and check it',
      examples: ['audit key > ledger.key', 'audit export tune --output tune.bundle --evidence'],
    },
    {
      path: 'audit key',
      description: "print the ledger's verifier key, for `verify --key`",
      load: () => import('./commands/audit/key.js'),
    },
    {
      path: 'audit rotate',
      description: "replace the ledger's key, on the record",
      load: () => import('./commands/audit/rotate.js'),
    },
    {
      path: 'audit anchor',
      description: 'print the newest signed head, for `verify --anchor`',
      load: () => import('./commands/audit/anchor.js'),
    },
    {
      path: 'audit prove',
      description: 'print an inclusion or consistency proof for the newest signed head',
      load: () => import('./commands/audit/prove.js'),
    },
    {
      path: 'audit attest',
      description: "sign and print the SLSA provenance of a completed run's outputs",
      load: () => import('./commands/audit/attest.js'),
    },
    {
      path: 'audit export',
      description: "write a run's history as one file that `verify` checks anywhere",
      load: () => import('./commands/audit/export.js'),
    },
    {
      path: 'audit unpack',
      description: 'verify a bundle, then lay it out as plain files, with its report',
      load: () => import('./commands/audit/unpack.js'),
    },
    {
      path: 'audit why',
      description: 'find a file in the ledger by its content, and show what it was made from',
      load: () => import('./commands/audit/why.js'),
    },
    {
      path: 'audit replay',
      description: 'do training steps or a deterministic stage again, and compare digests',
      load: () => import('./commands/audit/replay.js'),
    },
    {
      path: 'audit looks',
      description: 'list every run that was given this content, under any name',
      load: () => import('./commands/audit/looks.js'),
    },
  ],
  'Make a model:': RECIPES.flatMap(({ commands }) => commands),
  'Set things up:': [
    {
      path: 'setup',
      description: 'make the Python environments that recipes need',
      load: () => import('./commands/setup.js'),
    },
    {
      path: 'doctor',
      description: 'say what this installation lacks, and how to get it',
      load: () => import('./commands/doctor.js'),
    },
    {
      path: 'completion',
      description: 'print the script with which a shell completes commands, flags and runs',
      load: () => import('./commands/completion.js'),
    },
    { path: 'complete', load: () => import('./commands/complete.js') },
    {
      path: 'schema',
      description: 'print the JSON Schema with which an editor completes a file',
      load: () => import('./commands/schema.js'),
    },
    {
      path: 'units',
      description: 'write systemd units for tritiumd',
      load: () => import('./commands/units.js'),
    },
  ],
  'Look after the ledger:': [
    {
      path: 'gc',
      description:
        'show the old checkpoints, caches and recovery/ that can go; --delete frees them, on the record',
      load: () => import('./commands/gc.js'),
    },
    {
      path: 'hook',
      description: 'show the notification hook and its last result',
      load: () => import('./commands/hook.js'),
    },
    {
      path: 'backup',
      description: 'copy the ledger, its blobs, anchors and key while the daemon works',
      load: () => import('./commands/backup.js'),
    },
    {
      path: 'recover',
      description: 'go on after the ledger was lost or damaged, keeping the anchored spend',
      load: () => import('./commands/recover.js'),
    },
  ],
};

export function commandLine(): Command {
  const program = newProgram();
  for (const [heading, entries] of Object.entries(COMMANDS))
    addCommands(program.commandsGroup(heading), entries);
  return program
    .commandsGroup('Set things up:')
    .helpCommand('help [command]', "show a command's flags and examples");
}

export function main(argv: readonly string[]): Promise<void> {
  return runProgram(argv, async () => {
    const program = commandLine();
    await loadCommand(program, argv.slice(2));
    return program;
  });
}
