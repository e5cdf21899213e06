import { statSync } from 'node:fs';
import { resolve } from 'node:path';
import { Option, type Command } from 'commander';
import { verifyBundle } from '../../../audit/bundle/verify.js';
import { writeBundle } from '../../../audit/bundle/write.js';
import { withHeads } from '../../../audit/heads.js';
import { readKeptHead } from '../../../audit/trust.js';
import { Client } from '../../../client/client.js';
import { TritiumError } from '../../../errors.js';
import { findRun } from '../../../ledger/lookup.js';
import { withStore } from '../../../ledger/reader.js';
import { replay } from '../../../ledger/replay.js';
import { publishFile } from '../../../platform/files/durable.js';
import { entryExists } from '../../../platform/files/paths.js';
import { keyAt } from '../../../projections/run/keys.js';
import { parseTreeHead } from '../../../proofs/tree-head.js';
import { bundleContentsView } from '../../../views/bundle-contents.js';
import { formatBytes, printable } from '../../../views/format.js';
import { repeated, RUN } from '../../shared/arguments.js';
import { newPath } from '../../shared/new-path.js';
import { printResult, type JsonFlag } from '../../shared/output.js';

interface Flags extends JsonFlag {
  readonly output: string;
  readonly all?: boolean;
  readonly evidence?: boolean;
  readonly include?: readonly string[];
  readonly anchor?: readonly string[];
}

/** Verifies the new bundle. The daemon starts from a snapshot, so it may not have noticed damage to older events. */
async function requireValidBundle(path: string): Promise<void> {
  const { problems } = await verifyBundle(path, { evidence: false });
  const problem = problems.find(({ subject }) => subject === 'bundle');
  if (!problem) return;
  throw new TritiumError(
    'altered',
    `the bundle would not verify (${problem.brief ?? problem.message}); run \`tritium verify\` on the ledger`,
  );
}

/** Resolves a path against the run's folder, as the export lists it, or failing that against the current folder. */
function includedPath(path: string, folder: string): string {
  return entryExists(resolve(folder, path)) ? resolve(folder, path) : resolve(path);
}

async function exportBundle(reference: string | undefined, flags: Flags): Promise<void> {
  const { all = false, evidence = false, include = [], anchor = [] } = flags;
  if (all === (reference !== undefined))
    throw new TritiumError('input', 'name one run, or export the whole ledger with --all');
  if (include.length > 0 && !evidence)
    throw new TritiumError('input', '--include names files of the evidence; add --evidence');
  const output = newPath(flags.output);
  const earlier = anchor.map((path) => readKeptHead(path).head.size);
  const client = new Client();
  const state = await withHeads(client.home, ({ replayed }) =>
    reference === undefined ? null : findRun(replayed.state, reference),
  );
  const run = state?.id ?? null;

  const signed = await client.signHead(run, {
    evidence,
    include: include.map((path) => includedPath(path, state?.folder ?? '')),
  });
  for (const notice of signed.notices) process.stderr.write(`${printable(notice)}\n`);
  const head = parseTreeHead(signed.head);
  const { key, files, withheld } = await withStore(client.home, async (store) => {
    const written = await publishFile(output, { replace: false }, async (path) => {
      const contents = await writeBundle(path, store, { run, head, evidence, earlier });
      await requireValidBundle(path);
      return contents;
    });
    return { ...written, key: keyAt(replay(store).state, head.size) };
  });
  const { size: bytes } = statSync(output);
  printResult(flags, { output, run, bytes, head: head.note, key, files, withheld }, () =>
    [
      `wrote ${output} (${formatBytes(bytes)}). An auditor checks it with your key, which you must send them separately:`,
      `  tritium verify ${flags.output} --key '${String(key)}'${anchor.map((path) => ` --anchor ${path}`).join('')}`,
      '`tritium audit unpack` checks it too, and gives them its files and its report.',
      ...(evidence ? bundleContentsView(files, withheld) : []),
    ].join('\n'),
  );
}

export const examples = [
  'audit export tune --output tune.bundle --evidence',
  'audit export --all --output all.bundle',
];

export function define(command: Command): void {
  command
    .argument('[run]', RUN)
    .requiredOption('--output <file>', 'the bundle file to write')
    .option(
      '--evidence',
      "include the run's inputs, sealed outputs and checkpoints, except secret files and holdouts",
    )
    .option(
      '--include <path>',
      'include a file or folder that --evidence leaves out; may be repeated',
      repeated,
    )
    .addOption(new Option('--all', 'export the whole ledger instead').conflicts('evidence'))
    .option('--anchor <file>', 'include proof that it extends this earlier head; may be repeated', repeated)
    .action(exportBundle);
}
