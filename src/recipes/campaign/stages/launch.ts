/** One launch of a campaign's stage: its engine, what the ledger holds for it, and what it reports. */
import { TritiumError } from '../../../errors.js';
import type { ResumeFile, SpoolLine, StageMemory } from '../../../events/spool.js';
import type { Measurement } from '../../../events/values.js';
import { appendToSpool } from '../../stage-worker.js';
import type { Engine } from '../engine/engine.js';
import { inputPath, withPathsResolved, type CorpusKey } from '../paths.js';
import type { StageName } from '../rules/facts.js';
import { campaignParams, type CampaignParams } from '../rules/params.js';
import { CAMPAIGN_RECORDS, type CampaignRecord, type RecordKind } from '../rules/records.js';

/** Progress is for people. More of it would only swell the ledger. */
const PROGRESS_INTERVAL_MS = 200;

export function recordsIn<Kind extends RecordKind>(memory: StageMemory, kind: Kind): CampaignRecord<Kind>[] {
  return memory.records
    .filter((record) => record.kind === kind)
    .map(({ data }) => CAMPAIGN_RECORDS[kind].parse(data) as CampaignRecord<Kind>);
}

export class Launch {
  /** With absolute paths. */
  readonly params: CampaignParams;
  private progressAt = -Infinity;

  constructor(
    readonly engine: Engine,
    readonly resume: ResumeFile,
    private readonly spool: string,
  ) {
    this.params = withPathsResolved(campaignParams.parse(resume.params));
  }

  /** What the ledger holds of a stage that this one needs. */
  need(stage: StageName): ResumeFile['needs'][string] {
    const memory = this.resume.needs[stage];
    if (!memory) throw new RangeError(`${this.resume.stage} does not need ${stage}`);
    return memory;
  }

  /** The last record of a kind that a needed stage made. */
  resultOf<Kind extends RecordKind>(stage: StageName, kind: Kind): CampaignRecord<Kind> {
    const record = recordsIn(this.need(stage), kind).at(-1);
    if (record) return record;
    throw new TritiumError(
      'altered',
      `the ledger has no ${kind} record from ${stage}; start again with --fresh`,
    );
  }

  /** The digest under which the daemon froze one of the plan's paths, or a file inside it. */
  frozenDigest(key: CorpusKey | 'model_dir', name?: string): string | undefined {
    const wanted = inputPath(this.resume.params as CampaignParams, key, name);
    return this.resume.inputs.find((input) => input.path === wanted)?.digest;
  }

  /** With `flush`, the line is on disk when this returns. */
  say(line: SpoolLine, options: { readonly flush?: boolean } = {}): void {
    appendToSpool(this.spool, line, options);
  }

  record<Kind extends RecordKind>(kind: Kind, data: CampaignRecord<Kind>): void {
    this.say({ type: 'record', kind, data });
  }

  metric(step: number, values: Record<string, Measurement>): void {
    this.say({ type: 'metric', step, values });
  }

  progress(done: number, total: number, unit: string): void {
    if (done < total && performance.now() - this.progressAt < PROGRESS_INTERVAL_MS) return;
    this.progressAt = performance.now();
    this.say({ type: 'progress', done, total, unit });
  }
}
