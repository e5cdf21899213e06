/** Sorts a run's files into the parts that an export can include or leave out. */
import type { EvidencePart } from '../events/statements.js';
import { liveCheckpointFiles, sealedOutputs } from '../projections/run/evidence.js';
import { planOf, type BlobLookup } from '../projections/run/rules.js';
import type { RunState } from '../projections/run/state.js';
import { isCodeOrConfigFile } from '../store/manifest.js';
import type { EvidenceFile } from './files.js';

/** A corpus may consist of code, and a data folder may hold the script that fetched it. */
const DATA_FOLDER = /^(data|datasets?|corpus|corpora)$/i;

/** Returns what a file of the input `root` is. Code inside a data folder may be either. */
export function partsOfInput(root: string, path: string): ('sources' | 'data')[] {
  if (!isCodeOrConfigFile(path)) return ['data'];
  const folders =
    root === '.'
      ? path
          .split('/')
          .filter((name) => name !== '.')
          .slice(0, 1)
      : root.split('/');
  return folders.some((name) => DATA_FOLDER.test(name)) ? ['sources', 'data'] : ['sources'];
}

export type LeftOut = 'omitted' | 'unrelated' | undefined;

/** The inputs, outputs and checkpoint files of these stages. */
function rootsOf(
  run: RunState,
  blob: BlobLookup,
  stages: ReadonlySet<string>,
): Record<EvidenceFile['subject'], Set<string>> {
  const paths = (files: readonly { stage: string; path: string }[]): Set<string> =>
    new Set(files.filter(({ stage }) => stages.has(stage)).map(({ path }) => path));
  return {
    input: new Set(planOf(run, blob).stages.flatMap(({ name, inputs }) => (stages.has(name) ? inputs : []))),
    output: paths(sealedOutputs(run)),
    checkpoint: paths(liveCheckpointFiles(run)),
  };
}

/** Returns a function that says why an export does not ask for a file. With `stages`, only their files are wanted. */
export function partChooser(
  run: RunState,
  blob: BlobLookup,
  {
    omit,
    stages,
  }: { readonly omit: readonly EvidencePart[]; readonly stages: readonly string[] | undefined },
): (file: EvidenceFile) => LeftOut {
  const related = stages && rootsOf(run, blob, new Set(stages));
  return ({ subject, root, path }) => {
    if (related?.[subject].has(root) === false) return 'unrelated';
    const parts: EvidencePart[] = subject === 'input' ? partsOfInput(root, path) : [`${subject}s`];
    return parts.some((part) => omit.includes(part)) ? 'omitted' : undefined;
  };
}
