/** Finds the stages of a bundle's other runs that can make what a replay lacks, such as tokens from raw text. */
import { TritiumError } from '../../errors.js';
import type { FileDigest } from '../../events/values.js';
import type { RecordedRun, Reexecution } from './reexecution.js';
import { filesMadeBy, neededFiles } from './restore.js';
import { stageReexecutions } from './stages.js';
import type { Supply } from './supply.js';

export interface EarlierStage {
  readonly recorded: RecordedRun;
  readonly work: Reexecution;
  readonly reads: readonly FileDigest[];
  readonly makes: readonly FileDigest[];
}

export interface EarlierWork {
  /** In an order in which they can run. */
  readonly stages: readonly EarlierStage[];
  /** The files for want of which other such stages cannot run. */
  readonly lacking: readonly FileDigest[];
}

const digestsOf = (files: readonly FileDigest[]): Set<string> => new Set(files.map(({ digest }) => digest));

function withFiles(recorded: RecordedRun, work: Reexecution): EarlierStage {
  const reads = neededFiles(recorded, work).filter(({ isOptional }) => !isOptional);
  return { recorded, work, reads, makes: filesMadeBy(recorded, work) };
}

function repeatableStages(recorded: RecordedRun): EarlierStage[] {
  if (recorded.run.recipe !== null) return [];
  try {
    return stageReexecutions(recorded, undefined).map((work) =>
      withFiles(recorded, { ...work, what: `${work.what} of run ${recorded.run.name}` }),
    );
  } catch (error) {
    if (error instanceof TritiumError && error.kind === 'unestablished') return [];
    throw error;
  }
}

/** Returns the stages that make any of `wanted`, and in turn those that make what they lack. */
function makersOf(
  wanted: readonly FileDigest[],
  stages: readonly EarlierStage[],
  supply: Supply,
): EarlierStage[] {
  const makers = new Set<EarlierStage>();
  // A set's iterator also visits what is added meanwhile.
  const digests = digestsOf(wanted);
  const byOutput = new Map(
    stages.flatMap((stage) => stage.makes.map(({ digest }) => [digest, stage] as const)).reverse(),
  );
  for (const digest of digests) {
    const maker = supply.has(digest) ? undefined : byOutput.get(digest);
    if (!maker || makers.has(maker)) continue;
    makers.add(maker);
    for (const file of maker.reads) digests.add(file.digest);
  }
  return [...makers];
}

/** Orders the stages so that each has what it reads, and drops those that never would. */
function runnable(stages: readonly EarlierStage[], supply: Supply): EarlierStage[] {
  const [ordered, made] = [new Set<EarlierStage>(), new Set<string>()];
  const isReady = (stage: EarlierStage): boolean =>
    !ordered.has(stage) && stage.reads.every(({ digest }) => supply.has(digest) || made.has(digest));
  for (let next = stages.find(isReady); next; next = stages.find(isReady)) {
    ordered.add(next);
    for (const { digest } of next.makes) made.add(digest);
  }
  return [...ordered];
}

/** `others` are the bundle's other runs, oldest first. It searches `data` for what their stages read. */
export async function findEarlierWork(
  wanted: readonly FileDigest[],
  others: () => RecordedRun[],
  supply: Supply,
  data: readonly string[],
): Promise<EarlierWork> {
  if (wanted.length === 0) return { stages: [], lacking: [] };
  const all = others().flatMap(repeatableStages);
  await supply.search(
    data,
    makersOf(wanted, all, supply).flatMap(({ reads }) => reads),
  );
  const makers = makersOf(wanted, all, supply);
  const made = digestsOf(makers.flatMap(({ makes }) => makes));
  return {
    stages: runnable(makers, supply),
    lacking: makers
      .flatMap(({ reads }) => reads)
      .filter(({ digest }) => !supply.has(digest) && !made.has(digest)),
  };
}
