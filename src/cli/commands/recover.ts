import { readdirSync } from 'node:fs';
import { join } from 'node:path';
import type { Command } from 'commander';
import { Client } from '../../client/client.js';
import { replaceLostLedger } from '../../daemon/main.js';
import { TritiumError } from '../../errors.js';
import { anchorsIn } from '../../ledger/anchors.js';
import { ledgerLoss, type Succession } from '../../ledger/succession.js';
import { homePolicy } from '../../ledger/witness-records.js';
import { pathIdentity } from '../../platform/files/paths.js';
import { isFolder, PRIVATE_FOLDER } from '../../platform/run-folder.js';
import { formatSeconds } from '../../views/format.js';
import { printResult, reasonText, type JsonFlag } from '../shared/io.js';

/** Finds the run folders at a path. Users name a recipe's run by its config's folder, which may be their parent. */
function runFoldersAt(given: string): string[] {
  const folder = pathIdentity(given);
  const holdsRuns = (path: string): boolean => isFolder(join(path, PRIVATE_FOLDER));
  const inner =
    isFolder(folder) && !holdsRuns(folder) ? readdirSync(folder).map((name) => join(folder, name)) : [];
  return inner.some(holdsRuns) ? inner.filter(holdsRuns).map((path) => pathIdentity(path)) : [folder];
}

/** Has the daemon record what the witnesses know. Only they can reveal that a whole home was restored from a backup. */
async function askWitnesses(client: Client): Promise<void> {
  await client.signHead(null).catch((error: unknown) => {
    if (!(error instanceof TritiumError && error.kind === 'altered')) throw error;
  });
}

/** Opens a successor ledger, or returns undefined if the ledger has lost nothing. */
async function replaceIfLost(
  client: Client,
  folders: readonly string[],
  reason: string,
): Promise<Succession | undefined> {
  const { home } = client;
  const loss = (): Promise<string | undefined> => ledgerLoss(home, folders.flatMap(anchorsIn));
  if (homePolicy(home) && (await loss()) === undefined) await askWitnesses(client);
  if ((await loss()) === undefined) return undefined;
  await client.dismissDaemon();
  return replaceLostLedger(home, folders, reason);
}

async function recover(
  given: readonly string[],
  flags: JsonFlag & { readonly reason: string },
): Promise<void> {
  const client = new Client();
  const folders = given.flatMap(runFoldersAt);
  const succession = await replaceIfLost(client, folders, flags.reason);
  const lost = new Map<string, { run: string; folder: string; spent_seconds: number }>();
  for (const { run, folder, spent_ms } of succession?.runs ?? [])
    lost.set(run, { run, folder, spent_seconds: spent_ms / 1000 });
  for (const folder of folders) {
    for (const each of (await client.supersede(folder, flags.reason)).runs)
      lost.set(each.run, { ...each, folder });
  }
  if (!succession && lost.size === 0) {
    const remedy =
      folders.length > 0
        ? 'and it extends the anchors in those folders'
        : "so name the run's folder whose anchor it does not extend: `tritium recover FOLDER --reason TEXT`";
    throw new TritiumError(
      'input',
      `nothing in the home shows that ${client.home.ledger} has lost anything, ${remedy}`,
    );
  }
  const runs = [...lost.values()];
  const lines = runs.map(
    ({ run, folder, spent_seconds }) =>
      `Run ${run} in ${folder} is superseded, with ${formatSeconds(spent_seconds)} spent.`,
  );
  if (succession)
    lines.unshift(
      `A successor ledger was opened, and what was left of the old one is in ${succession.aside}.`,
      `Auditors and witnesses need its key: ${succession.key}`,
    );
  lines.push(
    'Repeat the command that started an unfinished run: its successor continues from the anchored spend.',
  );
  const result = { superseded_ledger: succession?.aside ?? null, key: succession?.key ?? null, runs };
  printResult(flags, result, () => lines);
}

export const examples = [
  "recover --reason 'the disk failed'",
  "recover ~/runs/tune --reason 'the home was deleted'",
];

export function define(command: Command): void {
  command
    .argument('[folders...]', 'run folders whose anchors the ledger does not extend')
    .requiredOption('--reason <text>', 'what happened', reasonText)
    .action(recover);
}
