import type { Command } from 'commander';
import { withHeads } from '../../../audit/heads.js';
import { Client } from '../../../client/client.js';
import { findSealedModel, requireOutsideSeals } from '../../../evidence/model/find.js';
import { shellPath } from '../../../formats/shell.js';
import { writeDurably } from '../../../platform/files/durable.js';
import { joinUnnormalised } from '../../../platform/files/paths.js';
import { namesText } from '../../../projections/history/enforcement.js';
import { counted, printable } from '../../../views/format.js';
import { newPath, printResult, RUN, SEALED_PATH, type JsonFlag } from '../../shared/io.js';
import { findRunBefore } from '../../shared/run-and-path.js';

function sign(
  reference: string,
  written: string,
  flags: JsonFlag & { readonly output: string },
): Promise<void> {
  const output = newPath(flags.output);
  const client = new Client();
  return withHeads(client.home, async ({ store, replayed }) => {
    const run = findRunBefore(replayed.state, reference, written);
    const { path } = findSealedModel(run, written, store.blobs, process.cwd());
    requireOutsideSeals(replayed.state, output);
    const { signature, public_key, digest, files, links, extra } = await client.signModel(run.id, path);
    writeDurably(output, store.blobs.text(signature));
    if (extra.length > 0) {
      process.stderr.write(
        printable(
          `${namesText(extra)} in ${path} ${extra.length > 1 ? 'were' : 'was'} never sealed, so hand the model over without: model_signing refuses unsigned files.`,
        ) + '\n',
      );
    }
    const check = [
      'model_signing verify key',
      shellPath(joinUnnormalised(run.folder, path)),
      `--signature ${shellPath(flags.output)} --public_key model.pem`,
      ...(links.length > 0 ? ['--allow_symlinks'] : []),
    ];
    printResult(flags, { run: run.id, path, digest, files, output, public_key }, () => [
      `wrote the signature of ${path} (${counted(files, 'file')}) to ${flags.output}`,
      'To check it:',
      '  tritium audit key --model > model.pem',
      `  ${check.join(' ')}`,
    ]);
  });
}

export const examples = ['audit sign tune model --output model.sig'];

export function define(command: Command): void {
  command
    .argument('<run>', RUN)
    .argument('<path>', SEALED_PATH)
    .requiredOption('--output <file>', 'write the signature to this file')
    .action(sign);
}
