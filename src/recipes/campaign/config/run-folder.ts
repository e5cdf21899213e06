/** Refuses to overwrite checkpoints, reports and artifacts that are not this campaign's own. */
import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { TritiumError } from '../../../errors.js';
import { readRange } from '../../../formats/bytes.js';
import { readTextIfPresent } from '../../../platform/files/durable.js';
import { entryExists } from '../../../platform/files/paths.js';
import { PRIVATE_FOLDER } from '../../../platform/run-folder.js';
import { readArtifact } from '../formats/artifact/read.js';
import { MANIFEST_FILE, SIDECAR_FILE } from '../rules/files.js';
import type { CampaignParams } from '../rules/params.js';
import { REPORT_PRODUCER } from '../rules/report/report.js';

export const SIDECAR_FORMAT = 'tritium-campaign-plan.v1';

/** Refuses a folder with checkpoints that no ledger records, so that they are neither loaded nor overwritten. */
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

/** A report names its producer, plan and folder before its first long list. */
const REPORT_HEAD_BYTES = 16_384;

/** A report may be replaced only if a ledger can write it again for this plan or folder. */
function refuseForeignReport(path: string, fingerprint: string, folder: string): void {
  if (!existsSync(path)) return;
  const head = readRange(path, 0, REPORT_HEAD_BYTES).toString();
  const says = (key: string, value: string) => head.includes(`"${key}": ${JSON.stringify(value)}`);
  const isOurs = says('producer', REPORT_PRODUCER);
  if (isOurs && (says('plan_fingerprint', fingerprint) || says('checkpoint_path', folder))) return;
  let what = 'is not a campaign report';
  if (isOurs) what = "is another campaign's report";
  else if (head.includes('"schema_version"')) what = "is another program's report";
  throw new TritiumError('input', `report ${path} exists and ${what}; move it away, or choose another path`);
}

function refuseForeignArtifact(path: string, fingerprint: string): void {
  if (!existsSync(path)) return;
  try {
    if (readArtifact(path).provenance?.fingerprint === fingerprint) return;
  } catch (error) {
    if (!(error instanceof TritiumError)) throw error;
  }
  throw new TritiumError(
    'input',
    `artifact ${path} exists and is not this plan's, and an artifact is never replaced; move it away, or choose another path`,
  );
}

export function refuseForeignOutputs(params: CampaignParams, fingerprint: string, folder: string): void {
  refuseForeignReport(params.report, fingerprint, folder);
  refuseForeignArtifact(params.artifact, fingerprint);
}
