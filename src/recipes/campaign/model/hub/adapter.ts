/**
 * Whether a commit has a PEFT adapter. A snapshot cannot tell, since its writer may have fetched only the base weights,
 * so the answer of the hub is kept beside it.
 */
import { existsSync, mkdirSync } from 'node:fs';
import { basename, dirname, join } from 'node:path';
import { errorCode, TritiumError } from '../../../../errors.js';
import { ADAPTER_CONFIG_FILE } from '../../../../models/weights.js';
import { writeDurably } from '../../../../platform/files/durable.js';
import { missingFileMarker } from './names.js';

export class AdapterRefusal extends TritiumError {
  constructor(name: string) {
    super(
      'input',
      `${name} has ${ADAPTER_CONFIG_FILE}, which makes transformers apply a PEFT adapter; merge it with merge_and_unload and save to a folder, or download the model without the adapter's files and name that folder`,
    );
  }
}

/** It lies outside the snapshot, which transformers and the campaigns that have started on it still read. */
const adapterMarker = (snapshot: string) => join(snapshot, '../../.has_adapter', basename(snapshot));

export function isKnownToLackAdapter(snapshot: string): boolean {
  return existsSync(missingFileMarker(snapshot, ADAPTER_CONFIG_FILE));
}

export function refuseKnownAdapter(name: string, snapshot: string): void {
  if (existsSync(adapterMarker(snapshot))) throw new AdapterRefusal(name);
}

/** Records what the commit's list of `files` shows, and refuses an adapter. */
export function checkForAdapter(name: string, snapshot: string, files: readonly string[]): void {
  const hasAdapter = files.includes(ADAPTER_CONFIG_FILE);
  const marker = hasAdapter ? adapterMarker(snapshot) : missingFileMarker(snapshot, ADAPTER_CONFIG_FILE);
  try {
    mkdirSync(dirname(marker), { recursive: true });
    if (!existsSync(marker)) writeDurably(marker, '');
  } catch (error) {
    // With a cache that is read-only or full, the hub is asked again next time.
    if (errorCode(error) === undefined) throw error;
  }
  if (hasAdapter) throw new AdapterRefusal(name);
}
