/** Finds every launch in a ledger that was given some content, under any name. */
import type { Evidence } from '../../events/values.js';
import type { LedgerEvent } from '../../events/vocabulary.js';
import { nonEmptyFiles, stageHoldouts } from '../run/looks.js';
import { plannedStage, planOf, type BlobLookup } from '../run/rules.js';

export interface ContentUse {
  readonly run: string;
  readonly seq: number;
  readonly at: number;
  readonly stage: string;
  readonly launch: number;
  readonly as: 'holdout' | 'input';
  /** The run's path for the content: the whole input if that matches, or else the first matching file. */
  readonly path: string;
  /** The seq of the selection that a look came after. */
  readonly selection: number | null;
}

/** `digests` are those of the content as a whole, and of each file in it. */
export function* findContentUses(
  events: Iterable<LedgerEvent>,
  digests: ReadonlySet<string>,
  blob: BlobLookup,
): Generator<ContentUse> {
  const nameIn = (given: Evidence): string | undefined =>
    digests.has(given.digest)
      ? given.path
      : nonEmptyFiles(given, blob).find(({ digest }) => digests.has(digest))?.path;
  const plans = new Map<string, string>();
  /** The matching path, by run and input. */
  const names = new Map<string, string | undefined>();
  for (const { run, seq, at, type, data } of events) {
    if (run === null) continue;
    if (type === 'run.created' || type === 'run.amended') plans.set(run, data.plan);
    if (type === 'input.frozen') names.set(`${run} ${data.path}`, nameIn(data));
    if (type === 'holdout.used') {
      const { stage, launch, selection } = data;
      const path = names.get(`${run} ${data.path}`);
      if (path !== undefined) yield { run, seq, at, stage, launch, as: 'holdout', path, selection };
    }
    if (type === 'launch.started' && data.role === 'stage') {
      const plan = planOf({ plan: plans.get(run) ?? '' }, blob);
      const stage = plannedStage(plan, data.name);
      const ordinary = stage.inputs.filter((input) => !stageHoldouts(plan, stage).includes(input));
      const [path] = ordinary.flatMap((input) => names.get(`${run} ${input}`) ?? []);
      if (path !== undefined)
        yield { run, seq, at, stage: data.name, launch: data.launch, as: 'input', path, selection: null };
    }
  }
}
