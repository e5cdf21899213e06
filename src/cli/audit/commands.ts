/** `tritium audit …`. Each verb's code is loaded only when it is used. */
import type { Command } from 'commander';
import { lazily } from '../arguments.js';

export function addAuditCommands(program: Command): void {
  const audit = program.command('audit').description('give an auditor proof, and check it');
  const verb = (name: string, description: string): Command =>
    audit.command(name).description(description).option('--json', 'print the result as JSON');

  verb('key', "print the ledger's verifier key, for `verify --key`")
    .option('--pem', 'print it as PEM, for other tools')
    .action(lazily(async () => (await import('./key.js')).key));
  verb('merge', 'check that a saved model is its base with a LoRA adapter merged in, and nothing else')
    .argument('<base>', "the base model's folder")
    .argument('<merged>', "the merged model's folder")
    .argument('<adapter>', "the PEFT adapter's folder")
    .option('--output <file>', 'also write the result there, as JSON, whether it passes or fails')
    .action(lazily(async () => (await import('./merge.js')).merge));
  verb('looks', 'list every run that was given this content, under any name')
    .argument('<file>', 'a file or folder, such as a test set')
    .action(lazily(async () => (await import('./looks.js')).looks));
}
