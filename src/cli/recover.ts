import { closeSync } from 'node:fs';
import { Client } from '../client/client.js';
import { lockHome } from '../daemon/daemon.js';
import { TritiumError } from '../events/errors.js';
import { ledgerLoss, openSuccessor } from '../ledger/succession.js';
import { homePolicy } from '../ledger/witness-records.js';
import { systemClock } from '../platform/clock.js';
import { Home } from '../platform/home.js';
import { pathIdentity } from '../platform/paths.js';
import { formatSeconds } from '../views/format.js';
import { printResult, type JsonFlag } from './output.js';

/** A home that was restored whole looks sound from inside. The daemon records what its witnesses say of it. */
async function askWitnesses(client: Client): Promise<void> {
  if (!homePolicy(client.home) || (await ledgerLoss(client.home)) !== undefined) return;
  await client.signHead(null).catch((error: unknown) => {
    if (!(error instanceof TritiumError && error.kind === 'altered')) throw error;
  });
}

/** Returns where the old ledger went, or null when it is sound. */
async function succeedLostLedger(home: Home, reason: string): Promise<string | null> {
  if ((await ledgerLoss(home)) === undefined) return null;
  const lock = await lockHome(home, 5000);
  try {
    return (await ledgerLoss(home)) === undefined ? null : openSuccessor(home, reason, systemClock);
  } finally {
    closeSync(lock);
  }
}

export async function recover(
  folders: readonly string[],
  flags: JsonFlag & { readonly reason: string },
): Promise<void> {
  const client = new Client();
  await askWitnesses(client);
  const setAside = await succeedLostLedger(client.home, flags.reason);
  const runs = [];
  for (const folder of folders)
    runs.push(...(await client.supersede(pathIdentity(folder), flags.reason)).runs);
  if (setAside === null && runs.length === 0) {
    const remedy =
      folders.length > 0
        ? 'and extends the anchors in those folders'
        : 'so name the folder whose anchor it does not extend';
    throw new TritiumError('input', `there is nothing to recover: ${client.home.ledger} is sound, ${remedy}`);
  }
  const lines = [
    ...(setAside === null
      ? []
      : [`A successor ledger was opened. What was left of the old one is in ${setAside}.`]),
    ...runs.map(
      ({ run, spent_seconds }) => `Run ${run} is superseded, with ${formatSeconds(spent_seconds)} spent.`,
    ),
    'Repeat the command that started an unfinished run: its successor goes on from the anchored spend.',
  ];
  printResult(flags, { superseded_ledger: setAside, runs }, () => lines.join('\n'));
}
