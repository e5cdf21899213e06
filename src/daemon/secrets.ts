/** Keeps the values of a plan's `secrets` out of the ledger and out of finished logs. */
import { maskOf, overwriteSecrets, type Mask } from '../formats/masking.js';
import { entryExists } from '../platform/files/paths.js';
import { launchFiles } from '../platform/run-folder.js';
import { secretValues } from '../platform/secrets.js';
import { policyOf } from '../projections/run/policy.js';
import { quoteNonFinite } from '../protocol/spool-lines.js';
import type { RunContext } from './context.js';

/** The mask for text that goes from a launch into the ledger. A recipe's records are evidence, and are not masked. */
export function ledgerMask({ ledger, run, plan }: RunContext): Mask {
  if (!policyOf(plan).masksSpool) return (text) => text;
  return maskOf(plan.secrets ? secretValues(ledger.home, run.id) : []);
}

/** An escape in JSON may hide a secret. */
function mayHoldSecret(json: string, mask: Mask): boolean {
  return json.includes('\\') || mask(json) !== json;
}

/** Masks the strings of a spool's line, but not a checkpoint's paths and digests, which must match its files. */
function maskedLine(line: string, mask: Mask): string {
  if (!mayHoldSecret(line, mask)) return line;
  let type: unknown;
  try {
    type = (JSON.parse(quoteNonFinite(line)) as { type?: unknown } | null)?.type;
  } catch {
    // The event that rejects this line quotes part of it.
    return mask(line);
  }
  if (type === 'checkpoint' || type === 'release') return line;
  let key = '';
  return line.replace(/("[^"\\]*(?:\\.[^"\\]*)*")(\s*:)?/g, (_all, literal: string, colon = '') => {
    const text = JSON.parse(literal) as string;
    // Some values are recognisable as secrets only by their key, such as `api_key`.
    const named = colon === '' && mask(`${key}=${text}`);
    const masked = named && named.startsWith(`${key}=`) ? named.slice(key.length + 1) : mask(text);
    key = colon === '' ? '' : text;
    return (masked === text ? literal : JSON.stringify(masked)) + String(colon);
  });
}

/** The mask for the lines of one batch. Few batches hold a secret, so the whole batch is searched once first. */
export function spoolMask(context: RunContext, batch: Buffer): Mask {
  const mask = ledgerMask(context);
  return mayHoldSecret(batch.toString(), mask) ? (line) => maskedLine(line, mask) : (line) => line;
}

/** Overwrites the secrets in a run's logs and spools, so that the values can be forgotten. No launch may be alive. */
export async function eraseSecretsFromLogs({ ledger, run, plan }: RunContext): Promise<void> {
  const values = plan.secrets ? secretValues(ledger.home, run.id) : [];
  for (let launch = 1; launch <= run.launchCount && values.length > 0; launch++) {
    const { log, spool } = launchFiles(run, launch);
    for (const path of [log, spool].filter((each) => entryExists(each))) await overwriteSecrets(path, values);
  }
}
