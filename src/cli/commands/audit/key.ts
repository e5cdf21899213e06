import { existsSync } from 'node:fs';
import type { Command } from 'commander';
import { withHeads } from '../../../audit/heads.js';
import { Client } from '../../../client/client.js';
import { loadSigner } from '../../../ledger/keys.js';
import { keyAt } from '../../../projections/run/keys.js';
import { modelKeyOf } from '../../../proofs/model-signature.js';
import { parseVerifier } from '../../../proofs/signed-note.js';
import { printResult, type JsonFlag } from '../../shared/io.js';

async function key(flags: JsonFlag & { readonly pem?: boolean; readonly model?: boolean }): Promise<void> {
  const client = new Client();
  // Auditors and witnesses want the key before the first run.
  if (!existsSync(client.home.ledger) && !existsSync(client.home.anchor)) {
    await client.signHead(null);
    process.stderr.write(`There was no ledger in ${client.home.path}, so one was opened.\n`);
  }
  const state = await withHeads(client.home, ({ replayed }) => replayed.state);
  const current = keyAt(state) ?? '';
  if (flags.model) {
    const { pem: public_key } = modelKeyOf(loadSigner(client.home, current));
    return printResult(flags, { ledger: state.identity?.ledger, public_key }, () => public_key.trimEnd());
  }
  const pem = parseVerifier(current).key.export({ format: 'pem', type: 'spki' }).toString();
  const result = { ledger: state.identity?.ledger, key: current, pem, keys: state.keys };
  printResult(flags, result, () => (flags.pem ? pem.trimEnd() : current));
}

export const examples = ['audit key > ledger.key', 'audit key --model > model.pem'];

export function define(command: Command): void {
  command
    .option('--pem', 'print it as PEM, for other tools')
    .option('--model', 'print the P-256 key of `audit sign` instead, as PEM')
    .action(key);
}
