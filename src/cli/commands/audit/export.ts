import { statSync } from 'node:fs';
import { resolve } from 'node:path';
import { InvalidArgumentError, Option, type Command } from 'commander';
import { ancestorsToExport } from '../../../audit/ancestry/exported-runs.js';
import { verifyBundle } from '../../../audit/bundle/verify.js';
import { writeBundle } from '../../../audit/bundle/write.js';
import { withHeads } from '../../../audit/heads.js';
import { readKeptHead } from '../../../audit/trust.js';
import { Client } from '../../../client/client.js';
import { TritiumError } from '../../../errors.js';
import { evidencePart, type EvidencePart } from '../../../events/statements.js';
import { findRun } from '../../../ledger/lookup.js';
import { replay } from '../../../ledger/replay.js';
import { withStore } from '../../../ledger/store.js';
import { publishFile } from '../../../platform/files/durable.js';
import { entryExists } from '../../../platform/files/paths.js';
import { keyAt } from '../../../projections/run/keys.js';
import { parseTreeHead } from '../../../proofs/tree-head.js';
import { ContentStore } from '../../../store/content-store.js';
import { ancestorLines, contentsLines } from '../../../views/audit/export.js';
import { formatBytes, printable } from '../../../views/format.js';
import { newPath, printResult, repeated, RUN, type JsonFlag } from '../../shared/io.js';

interface Flags extends JsonFlag {
  readonly output: string;
  readonly all?: boolean;
  readonly evidence?: boolean;
  readonly with?: readonly EvidencePart[];
  readonly without?: readonly EvidencePart[];
  readonly ancestors: boolean;
  readonly include?: readonly string[];
  readonly anchor?: readonly string[];
}

function parts(text: string, previous: readonly EvidencePart[] = []): EvidencePart[] {
  const { data } = evidencePart.array().safeParse(text.split(',').map((name) => name.trim()));
  if (data) return [...previous, ...data];
  throw new InvalidArgumentError(`Give any of ${evidencePart.options.join(', ')}, with commas between them.`);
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
  const { all = false, include = [], anchor = [], with: wanted, without } = flags;
  const evidence = flags.evidence === true || wanted !== undefined || without !== undefined;
  const omit = evidencePart.options.filter((part) =>
    wanted ? !wanted.includes(part) : without?.includes(part),
  );
  if (all === (reference !== undefined))
    throw new TritiumError('input', 'name one run, or export the whole ledger with --all');
  if (include.length > 0 && !evidence)
    throw new TritiumError('input', '--include names files of the evidence; add --evidence');
  const output = newPath(flags.output);
  const earlier = anchor.map((path) => readKeptHead(path).head.size);
  const client = new Client();
  const {
    state,
    ancestors = [],
    left_out = [],
    notices = [],
  } = await withHeads(client.home, ({ store, replayed }) => {
    const found = reference === undefined ? null : findRun(replayed.state, reference);
    return { state: found, ...(found && ancestorsToExport(store, replayed.state, found, flags.ancestors)) };
  });
  const run = state?.id ?? null;

  const signed = await client.signHead(run, {
    evidence,
    include: include.map((path) => includedPath(path, state?.folder ?? '')),
    omit,
    left_out,
    ancestors: ancestors.map(({ run: id, stages }) => ({ run: id, stages })),
  });
  for (const notice of [...notices, ...signed.notices]) process.stderr.write(`${printable(notice)}\n`);
  const head = parseTreeHead(signed.head);
  const { key, files, withheld } = await withStore(client.home, async (store) => {
    const written = await publishFile(output, { replace: false }, async (path) => {
      const contents = await writeBundle(path, store, new ContentStore(client.home.store), {
        run,
        ancestors: ancestors.map(({ run: id }) => id),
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
  printResult(flags, { output, run, bytes, head: head.note, key, ancestors, files, withheld }, () => [
    `wrote ${output} (${formatBytes(bytes)}). An auditor checks it with your key, which you must send them separately:`,
    `  tritium verify ${flags.output} --key '${String(key)}'${anchor.map((path) => ` --anchor ${path}`).join('')}`,
    'With `--subject PATH`, that also checks a model. `tritium audit unpack` gives them its files and its report.',
    ...ancestorLines(ancestors),
    ...(evidence ? contentsLines({ files, withheld }, ancestors) : []),
  ]);
}

export const examples = [
  'audit export tune --output tune.bundle --evidence',
  'audit export tune --output tune.bundle --with sources,outputs',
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
    .addOption(
      new Option('--with <parts>', `include only these of the evidence: ${evidencePart.options.join(', ')}`)
        .argParser(parts)
        .conflicts('without'),
    )
    .option('--without <parts>', 'include the evidence, except these parts', parts)
    .option('--no-ancestors', 'leave out the runs that made its inputs or its reused outputs')
    .option('--include <path>', 'add a file or folder that --evidence omits; may be repeated', repeated)
    .addOption(
      new Option('--all', 'export the whole ledger instead').conflicts(['evidence', 'with', 'without']),
    )
    .option('--anchor <file>', 'include proof that it extends this earlier head; may be repeated', repeated)
    .action(exportBundle);
}
