/** `tritium audit …`. Each verb's code is loaded only when it is used. */
import { Option, type Command } from 'commander';
import { lazily, reasonText, repeated, RUN, wholeNumber } from '../shared/arguments.js';

type Verb = (name: string, description: string) => Command;

/** What an auditor brings from elsewhere. */
export function withTrustFlags(command: Command): Command {
  return command
    .option('--key <key>', 'the verifier key that must have signed it, or a file that holds the key')
    .option('--anchor <file>', 'a signed head, kept earlier, that it must extend; may be repeated', repeated)
    .option('--policy <file>', 'a C2SP tlog-policy whose quorum of witnesses must have cosigned it');
}

function addSigningVerbs(verb: Verb): void {
  verb('key', "print the ledger's verifier key, for `verify --key`")
    .option('--pem', 'print it as PEM, for other tools')
    .action(lazily(async () => (await import('./key.js')).key));
  verb('rotate', "replace the ledger's key, on the record")
    .requiredOption('--reason <text>', 'why', reasonText)
    .action(lazily(async () => (await import('./rotate.js')).rotate));
  verb('anchor', 'print the newest signed head, for `verify --anchor`').action(
    lazily(async () => (await import('./anchor.js')).anchor),
  );
  verb('prove', 'print an inclusion or consistency proof for the newest signed head')
    .argument('[seq]', 'the event whose inclusion to prove', wholeNumber)
    .option('--anchor <file>', 'prove instead that it extends this earlier head')
    .action(lazily(async () => (await import('./prove.js')).prove));
  verb('attest', "sign and print the SLSA provenance of a completed run's outputs")
    .argument('<run>', RUN)
    .option('--output <file>', 'write the envelopes there')
    .action(lazily(async () => (await import('./attest.js')).attest));
}

function addBundleVerbs(verb: Verb): void {
  verb('export', "write a run's history as one file that `verify` checks anywhere")
    .argument('[run]', RUN)
    .requiredOption('--output <file>', 'where the bundle goes')
    .option(
      '--evidence',
      "include the run's inputs, sealed outputs and checkpoints, less secret files and holdouts",
    )
    .option(
      '--include <path>',
      'put in a file or folder that --evidence leaves out; may be repeated',
      repeated,
    )
    .addOption(new Option('--all', 'export the whole ledger instead').conflicts('evidence'))
    .option('--anchor <file>', 'include proof that it extends this earlier head; may be repeated', repeated)
    .action(lazily(async () => (await import('./export.js')).exportBundle));
  withTrustFlags(verb('unpack', 'verify a bundle, then lay it out as plain files, with its report'))
    .argument('<bundle>', 'a file from `audit export`')
    .requiredOption('--output <dir>', 'a folder that does not exist yet')
    .action(lazily(async () => (await import('./unpack.js')).unpack));
}

function addCheckingVerbs(verb: Verb): void {
  verb('why', 'find a file in the ledger by its content, and show what it was made from')
    .argument('<file>', 'a file or folder, under any name')
    .action(lazily(async () => (await import('./why.js')).why));
  verb('replay', "do a campaign's steps or a deterministic stage again, and compare digests")
    .argument('<run>', RUN)
    .option('--stage <name>', 'by default, every stage marked deterministic')
    .option(
      '--from <step>',
      "a campaign's kept checkpoint, or 0; by default the one before --to",
      wholeNumber,
    )
    .option('--to <step>', 'by default the newest kept checkpoint', wholeNumber)
    .option('--dir <dir>', "where the run's folder is now")
    .option('--scratch <dir>', 'where to work; by default the temporary folder')
    .action(lazily(async () => (await import('./replay.js')).replay));
  verb('merge', 'check that a saved model is its base with a LoRA adapter merged in, and nothing else')
    .argument('<base>', "the base model's folder")
    .argument('<merged>', "the merged model's folder")
    .argument('<adapter>', "the PEFT adapter's folder")
    .option('--output <file>', 'also write the result there, as JSON, whether it passes or fails')
    .action(lazily(async () => (await import('../../recipes/experiment/commands/audit-merge.js')).merge));
  verb('looks', 'list every run that was given this content, under any name')
    .argument('<file>', 'a file or folder, such as a test set')
    .action(lazily(async () => (await import('./looks.js')).looks));
}

export function addAuditCommands(program: Command): void {
  const audit = program.command('audit').description('give an auditor proof, and check it');
  const verb: Verb = (name, description) =>
    audit.command(name).description(description).option('--json', 'print the result as JSON');
  addSigningVerbs(verb);
  addBundleVerbs(verb);
  addCheckingVerbs(verb);
}
