/** A plan's `secrets`: demanded of the submitter, and kept out of the ledger and out of finished logs. */
import { TritiumError } from '../errors.js';
import type { FrozenPlan } from '../events/frozen-plan.js';
import { maskOf, overwriteSecrets, type Mask } from '../formats/masking.js';
import { entryExists } from '../platform/files/paths.js';
import { launchFiles } from '../platform/run-folder.js';
import { secretValues } from '../platform/secrets.js';
import { policyOf } from '../projections/run/policy.js';
import type { Environment } from '../protocol/environment.js';
import { quoteNonFinite } from '../protocol/spool-lines.js';
import type { RunContext } from './context.js';

export function demandSecrets({ secrets = [] }: FrozenPlan, submitted: Environment): void {
  const missing = secrets.filter((name) => !Object.hasOwn(submitted, name) || submitted[name] === '');
  if (missing.length === 0) return;
  throw new TritiumError(
    'input',
    `the plan's \`secrets\` has ${missing.join(', ')}, which ${missing.length > 1 ? 'are' : 'is'} not set here; export ${missing.length > 1 ? 'them' : 'it'}, and repeat the command`,
  );
}

/** For what a launch says that goes into the ledger. A recipe's records are its evidence, and stay as they are. */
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
    // Its rejection quotes a part of it.
    return mask(line);
  }
  if (type === 'checkpoint' || type === 'release') return line;
  let key = '';
  return line.replace(/("[^"\\]*(?:\\.[^"\\]*)*")(\s*:)?/g, (_all, literal: string, colon = '') => {
    const text = JSON.parse(literal) as string;
    // Only its name may give a value away, as that of `api_key` does.
    const named = colon === '' && mask(`${key}=${text}`);
    const masked = named && named.startsWith(`${key}=`) ? named.slice(key.length + 1) : mask(text);
    key = colon === '' ? '' : text;
    return (masked === text ? literal : JSON.stringify(masked)) + String(colon);
  });
}

/** For the lines of one batch. Hardly any batch holds a secret, and one search of the whole shows that. */
export function spoolMask(context: RunContext, batch: Buffer): Mask {
  const mask = ledgerMask(context);
  return mayHoldSecret(batch.toString(), mask) ? (line) => maskedLine(line, mask) : (line) => line;
}

/** No launch of the run may be alive. Afterwards nothing needs the values in order to hide them. */
export async function eraseSecretsFromLogs({ ledger, run, plan }: RunContext): Promise<void> {
  const values = plan.secrets ? secretValues(ledger.home, run.id) : [];
  for (let launch = 1; launch <= run.launchCount && values.length > 0; launch++) {
    const { log, spool } = launchFiles(run, launch);
    for (const path of [log, spool].filter((each) => entryExists(each))) await overwriteSecrets(path, values);
  }
}
