/** Copies the samples that a launch's guard has written into the ledger, each once. */
import { usageSample, type UsageSample } from '../../events/usage.js';
import type { Draft } from '../../events/vocabulary.js';
import { launchFiles } from '../../platform/run-folder.js';
import type { Launch } from '../../projections/run/state.js';
import type { RunContext } from '../context.js';
import { withFileIfReadable } from '../curves/growing-file.js';

const READ_BYTES = 32 << 10;
const NEWLINE = 0x0a;
/** The guard leaves more than this between two samples, so a closer one is not its own. */
const MIN_SAMPLE_GAP_MS = 1000;

function parseSample(line: string): UsageSample | undefined {
  try {
    return usageSample.safeParse(JSON.parse(line)).data;
  } catch {
    return undefined;
  }
}

/** Commits one batch, and returns whether it found any. A line that a full disk or a crash has torn is skipped. */
export function readSamples({ run, ledger }: RunContext, { launch, usage }: Launch): boolean {
  const from = usage?.offset ?? 0;
  const bytes = withFileIfReadable(launchFiles(run, launch).usage, (file) => file.read(from, READ_BYTES));
  if (!bytes) return false;
  const drafts: Draft[] = [];
  let elapsedMs = usage?.elapsed_ms ?? 0;
  for (let start = 0, end; (end = bytes.indexOf(NEWLINE, start)) >= 0; start = end + 1) {
    const sample = parseSample(bytes.toString('utf8', start, end));
    if (!sample || sample.elapsed_ms < elapsedMs + MIN_SAMPLE_GAP_MS) continue;
    elapsedMs = sample.elapsed_ms;
    drafts.push({ type: 'launch.sampled', data: { launch, offset: from + end + 1, ...sample } });
  }
  if (drafts.length > 0) ledger.append(run, drafts);
  return drafts.length > 0;
}
