import { statSync } from 'node:fs';
import { resolve } from 'node:path';
import { Option, type Command } from 'commander';
import { verifyBundle } from '../../../audit/bundle/verify.js';
import { writeBundle, type BundledFile } from '../../../audit/bundle/write.js';
import { withHeads } from '../../../audit/heads.js';
import { readKeptHead } from '../../../audit/trust.js';
import { Client } from '../../../client/client.js';
import { TritiumError } from '../../../errors.js';
import type { WithheldFile } from '../../../events/statements.js';
import { findRun } from '../../../ledger/lookup.js';
import { replay } from '../../../ledger/replay.js';
import { withStore } from '../../../ledger/store.js';
import { publishFile } from '../../../platform/files/durable.js';
import { displayPath } from '../../../platform/files/names.js';
import { entryExists } from '../../../platform/files/paths.js';
import { keyAt } from '../../../projections/run/keys.js';
import { parseTreeHead } from '../../../proofs/tree-head.js';
import { ContentStore } from '../../../store/content-store.js';
import { counted, formatBytes, printable } from '../../../views/format.js';
import { newPath, printResult, repeated, RUN, type JsonFlag } from '../../shared/io.js';

interface Flags extends JsonFlag {
  readonly output: string;
  readonly all?: boolean;
  readonly evidence?: boolean;
  readonly include?: readonly string[];
  readonly anchor?: readonly string[];
}

const MAX_LINES = 50;

const REASONS: Record<WithheldFile['reason'], string> = {
  secret: "a secret file, or one that holds a token or one of the plan's secrets",
  holdout: 'a holdout, or a copy of one',
  outside: "behind a link that leaves the run's folder",
  changed: "an editor's or a tool's file that has changed or gone",
  gone: 'deleted or replaced, and no copy is kept',
};

function cappedList(lines: readonly string[]): string[] {
  const more = lines.length > MAX_LINES ? [`and ${lines.length - MAX_LINES} more, which --json lists`] : [];
  return [...lines.slice(0, MAX_LINES), ...more].map((line) => `  ${displayPath(line)}`);
}

/** One line per file, or one per input and output if there are many files. */
function includedLines(files: readonly BundledFile[]): string[] {
  const groups = new Map<string, { count: number; bytes: number }>();
  for (const { subject, path, root, bytes } of files) {
    const name = `${subject} ${files.length > MAX_LINES ? root : path}`;
    const group = groups.get(name) ?? { count: 0, bytes: 0 };
    groups.set(name, { count: group.count + 1, bytes: group.bytes + bytes });
  }
  return [...groups].map(
    ([name, { count, bytes }]) => `${name} (${count > 1 ? `${count} files, ` : ''}${formatBytes(bytes)})`,
  );
}

/** Lists what an export with evidence holds, and what it left out. */
function contentsLines(files: readonly BundledFile[], withheld: readonly WithheldFile[]): string[] {
  const heading = `It holds ${counted(files.length, 'file')}${files.length > 0 ? ':' : '.'}`;
  const included = [heading, ...cappedList(includedLines(files))];
  if (withheld.length === 0) return included;
  return [
    ...included,
    `It leaves out ${counted(withheld.length, 'file')}, which \`verify\` lists as not checked. \`--include PATH\` puts one in:`,
    ...cappedList(withheld.map(({ path, reason }) => `${path}: ${REASONS[reason]}`)),
  ];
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
  return entryExists(resolve(path)) && !entryExists(resolve(folder, path))
    ? resolve(path)
    : resolve(folder, path);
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
      const contents = await writeBundle(path, store, new ContentStore(client.home.store), {
        run,
        head,
        evidence,
        earlier,
      });
      await requireValidBundle(path);
      return contents;
    });
    return { ...written, key: keyAt(replay(store).state, head.size) };
  });
  const { size: bytes } = statSync(output);
  printResult(flags, { output, run, bytes, head: head.note, key, files, withheld }, () => [
    `wrote ${output} (${formatBytes(bytes)}). An auditor checks it with your key, which you must send them separately:`,
    `  tritium verify ${flags.output} --key '${String(key)}'${anchor.map((path) => ` --anchor ${path}`).join('')}`,
    '`tritium audit unpack` checks it too, and gives them its files and its report.',
    ...(evidence ? contentsLines(files, withheld) : []),
  ]);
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
    .option('--include <path>', 'add a file or folder that --evidence omits; may be repeated', repeated)
    .addOption(new Option('--all', 'export the whole ledger instead').conflicts('evidence'))
    .option('--anchor <file>', 'include proof that it extends this earlier head; may be repeated', repeated)
    .action(exportBundle);
}
