import { statSync } from 'node:fs';
import { alterationIn } from '../../audit/bundle/format.js';
import { verifyBundle } from '../../audit/bundle/verify.js';
import { writeBundle } from '../../audit/bundle/write.js';
import { withHeads } from '../../audit/heads.js';
import { readKeptHead } from '../../audit/trust.js';
import { Client } from '../../client/client.js';
import { TritiumError } from '../../events/errors.js';
import { findRun } from '../../ledger/lookup.js';
import { withStore } from '../../ledger/reader.js';
import { replay } from '../../ledger/replay.js';
import { publishFile } from '../../platform/durable-files.js';
import { keyAt } from '../../projections/keys.js';
import { parseTreeHead } from '../../proofs/tree-head.js';
import { formatBytes, printable } from '../../views/format.js';
import { newPath } from '../new-path.js';
import { printResult, type JsonFlag } from '../output.js';

interface Flags extends JsonFlag {
  readonly output: string;
  readonly all?: boolean;
  readonly evidence?: boolean;
  readonly anchor?: readonly string[];
}

/** The daemon starts from a snapshot, so damage to an older event first shows here. */
async function demandWhole(path: string): Promise<void> {
  const { problems } = await verifyBundle(path, { evidence: false });
  const flaw = problems.find(({ subject }) => subject === 'bundle');
  if (!flaw) return;
  throw new TritiumError(
    'altered',
    `the bundle would not verify (${alterationIn(flaw.message)}); run \`tritium verify\` on the ledger`,
  );
}

export async function exportBundle(reference: string | undefined, flags: Flags): Promise<void> {
  const { all = false, evidence = false, anchor = [] } = flags;
  if (all === (reference !== undefined))
    throw new TritiumError('input', 'name one run, or export the whole ledger with --all');
  const output = newPath(flags.output);
  const earlier = anchor.map((path) => readKeptHead(path).head.size);
  const client = new Client();
  const run = await withHeads(client.home, ({ replayed }) =>
    reference === undefined ? null : findRun(replayed.state, reference).id,
  );

  const signed = await client.signHead(run, { evidence });
  for (const notice of signed.notices) process.stderr.write(`${printable(notice)}\n`);
  const head = parseTreeHead(signed.head);
  const key = await withStore(client.home, async (store) => {
    await publishFile(output, { replace: false }, async (path) => {
      await writeBundle(path, store, { run, head, evidence, earlier });
      await demandWhole(path);
    });
    return keyAt(replay(store).state, head.size);
  });
  const { size: bytes } = statSync(output);
  printResult(flags, { output, run, bytes, head: head.note, key }, () =>
    [
      `wrote ${output} (${formatBytes(bytes)}). An auditor checks it with your key, which must reach them by another way:`,
      `  tritium verify ${flags.output} --key '${String(key)}'${anchor.map((path) => ` --anchor ${path}`).join('')}`,
      '`tritium audit unpack` checks it too, and gives them its files and its report.',
    ].join('\n'),
  );
}
