/** The files that a campaign keeps in `checkpoint_dir`, beside its checkpoints. */
import { join } from 'node:path';
import { TritiumError } from '../../errors.js';
import { readTextIfPresent } from '../../platform/files/durable.js';
import { entryExists } from '../../platform/files/paths.js';
import { PRIVATE_FOLDER } from '../../platform/run-folder.js';
import { MANIFEST_FILE } from './formats/checkpoint.js';

export const SIDECAR_FILE = 'campaign-plan.json';
export const SIDECAR_FORMAT = 'tritium-campaign-plan.v1';
/** The hex digest of each teacher window, one a line. */
export const WINDOW_DIGESTS_FILE = 'teacher-windows.txt';
export const START_FILE = 'calibrated.tlst';

/** A checkpoint that no ledger vouches for is neither loaded nor overwritten. */
export function refuseForeignFolder(folder: string, configPath: string): void {
  const refusal = (problem: string) =>
    new TritiumError('input', `${configPath}: checkpoint_dir ${folder} ${problem}; choose an empty folder`);
  if (entryExists(join(folder, PRIVATE_FOLDER))) return;
  if (readTextIfPresent(join(folder, SIDECAR_FILE))?.includes(SIDECAR_FORMAT)) {
    throw refusal('holds a campaign, but has lost the .tritium folder that ties it to a ledger');
  }
  const found = [SIDECAR_FILE, MANIFEST_FILE].find((name) => entryExists(join(folder, name)));
  if (found !== undefined) {
    throw refusal(
      `holds a ${found} from another program, whose checkpoints have no checksums and are not imported`,
    );
  }
}
