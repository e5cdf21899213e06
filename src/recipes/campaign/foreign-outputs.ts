/** A campaign replaces no report or artifact but its own. */
import { existsSync } from 'node:fs';
import { TritiumError } from '../../errors.js';
import { readRange } from '../../formats/bytes.js';
import { readArtifact } from './artifact/read.js';
import type { CampaignParams } from './rules/params.js';
import { REPORT_PRODUCER } from './rules/report.js';

/** A report names its producer, plan and folder before its first long list. */
const REPORT_HEAD_BYTES = 16_384;

/** The only report that may be replaced is one that a ledger can write again for this plan or folder. */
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
    if (readArtifact(path).provenance.fingerprint === fingerprint) return;
  } catch (error) {
    if (!(error instanceof TritiumError)) throw error;
  }
  throw new TritiumError(
    'input',
    `artifact ${path} exists and is not this plan's, and an artifact is never replaced; move it away, or choose another path`,
  );
}

/** `folder` is the run's. */
export function refuseForeignOutputs(params: CampaignParams, fingerprint: string, folder: string): void {
  refuseForeignReport(params.report, fingerprint, folder);
  refuseForeignArtifact(params.artifact, fingerprint);
}
