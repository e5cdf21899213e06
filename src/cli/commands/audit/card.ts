import type { Command } from 'commander';
import { Ancestry } from '../../../audit/ancestry/ancestry.js';
import { originOf } from '../../../audit/ancestry/origin.js';
import { withHeads } from '../../../audit/heads.js';
import { findSealedModel, requireOutsideSeals } from '../../../evidence/model/find.js';
import { writeDurably } from '../../../platform/files/durable.js';
import { Home } from '../../../platform/home.js';
import { currentSignatures } from '../../../projections/run/evidence.js';
import { keyAt } from '../../../projections/run/keys.js';
import { modelCard } from '../../../views/card/card.js';
import { newPath, printResult, RUN, SEALED_PATH, type JsonFlag } from '../../shared/io.js';
import { findRunBefore } from '../../shared/run-and-path.js';

/** It needs no daemon, and reads none of the run's files. */
function card(
  reference: string,
  written: string,
  flags: JsonFlag & { readonly output?: string },
): Promise<void> {
  const output = flags.output === undefined ? null : newPath(flags.output);
  return withHeads(new Home(), ({ store, replayed: { state, head } }) => {
    const run = findRunBefore(state, reference, written);
    const model = findSealedModel(run, written, store.blobs, process.cwd());
    const ancestry = Ancestry.ofLedger(store, head.seq);
    const seal = ancestry.seals(run.id).find(({ path }) => path === model.output.path);
    if (!seal) throw new RangeError('a sealed output has a seal');
    const text = modelCard({
      origin: originOf(ancestry, seal),
      model,
      ledger: state.identity?.ledger ?? '',
      key: keyAt(state) ?? '',
      modelKey: currentSignatures(run).find(({ path }) => path === model.path)?.public_key,
    });
    if (output !== null) {
      requireOutsideSeals(state, output);
      writeDurably(output, text);
    }
    printResult(flags, { run: run.id, path: model.path, output, card: text }, () =>
      output === null ? text.trimEnd() : `wrote the card of ${model.path} to ${String(flags.output)}`,
    );
  });
}

export const examples = ['audit card tune model --output README.md'];

export function define(command: Command): void {
  command
    .argument('<run>', RUN)
    .argument('<path>', SEALED_PATH)
    .option('--output <file>', 'write the card to this file; by default it is printed')
    .action(card);
}
