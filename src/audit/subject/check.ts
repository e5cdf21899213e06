/** `verify --subject`: whether a file or folder, under any name, is what a run sealed. */
import { posix } from 'node:path';
import { isWeightsFile, shardSetOf } from '../../evidence/model/names.js';
import { displayPath } from '../../platform/files/names.js';
import { contains, pathIdentity } from '../../platform/files/paths.js';
import { EMPTY_FILE } from '../../projections/run/listings.js';
import { planOf } from '../../projections/run/rules.js';
import type { RunState } from '../../projections/run/state.js';
import { Ancestry, type History, type Seal } from '../ancestry/ancestry.js';
import { originOf, selectionOf, type Origin } from '../ancestry/origin.js';
import { bestAlignment, isIntact, loadedSetOf, type Alignment } from './alignment.js';
import {
  alignmentDifferences,
  intactPart,
  mismatchDifference,
  otherIdentity,
  passedOverDifference,
  pathIn,
  unknownSubject,
  type Difference,
} from './differences.js';
import { readGiven, type Given } from './given.js';
import { harmlessKind, type Harmless } from './harmless.js';
import { SealedTree, type SealedFile } from './sealed-tree.js';

/** A sealed output, or a file or folder inside one, that the subject is or holds. */
export interface FoundOutput {
  /** Where it is, and its path in the run. */
  readonly path: string;
  readonly sealed: string;
  /** The whole output's path in the run. It differs from `sealed` if the rest was not checked. */
  readonly output: string;
  readonly run: string;
  readonly stage: string;
  files: number;
  bytes: number;
}

/** `tritium verify --subject --json` prints this: only add to it. */
export interface SubjectVerdict {
  readonly path: string;
  /** Whether the run sealed it. `verify` still fails if a selection passed it over, or a gate's rule is broken. */
  readonly ok: boolean;
  /** Largest first. It is empty unless `ok`. */
  readonly outputs: readonly FoundOutput[];
  /** Where the first of those came from. */
  readonly origin: Origin | null;
  /** The added files that are no alteration. Nothing vouches for their content. */
  readonly beside: readonly { readonly path: string; readonly as: Harmless }[];
  /** The sealed `checkpoint-N` folders that it lacks. */
  readonly absent: readonly string[];
  /** If it failed: the part of it that is intact, or what else the bundle knows its largest file as. */
  readonly note: string | null;
}

type Match = Pick<Alignment, 'tree' | 'matched' | 'beside' | 'absent' | 'at' | 'folder'>;
type Outcome = Match | { readonly differences: Difference[]; readonly note?: string };

/** Finds a file by its content. An output of its own comes before a part of one, and then the newest seal. */
function findFile(
  given: Given,
  inner: string,
  trees: readonly SealedTree[],
): [SealedTree, SealedFile] | undefined {
  const { digest = '' } = given.files.get(inner) ?? {};
  const name = posix.basename(pathIn(given, inner));
  const rank = ({ seal, path }: SealedFile): number =>
    2 * Number(posix.basename(path) === name) + Number(seal.kind === 'file');
  // Every empty file has the same digest, so only its name can identify one.
  const isSame = (file: SealedFile): boolean =>
    file.digest === digest && (digest !== EMPTY_FILE || rank(file) > 1);
  return trees
    .flatMap((tree) =>
      [...tree.files.values()].filter(isSame).map((file): [SealedTree, SealedFile] => [tree, file]),
    )
    .sort(
      ([, left], [, right]) =>
        rank(right) - rank(left) || right.seal.seq - left.seal.seq || left.path.length - right.path.length,
    )[0];
}

function oneFile([tree, file]: [SealedTree, SealedFile], at: string, beside: string[]): Outcome {
  return { tree, matched: new Map([[at, file]]), beside, absent: [], at, folder: file.path };
}

function judgeFile(given: Given, trees: readonly SealedTree[]): Outcome {
  const found = findFile(given, '', trees);
  if (!found) {
    const namesakes = trees.flatMap((tree) =>
      [...tree.files.values()]
        .filter(({ path }) => posix.basename(path) === posix.basename(given.path))
        .map((sealed) => ({ tree, sealed })),
    );
    const [only] = namesakes.length === 1 ? namesakes : [];
    const difference = only
      ? mismatchDifference(given, only.tree, { path: '', change: 'altered', sealed: only.sealed })
      : unknownSubject(given, trees, []);
    return { differences: [difference] };
  }
  const { path } = found[1];
  if (!path.endsWith('.gguf') || shardSetOf(path) === undefined) return oneFile(found, '', []);
  const message = `${displayPath(given.path)} is one shard of a model, and llama.cpp loads the others with it; give --subject its folder`;
  return { differences: [{ kind: 'unproven', path: given.path, message }] };
}

function judgeFolder(
  given: Given,
  trees: readonly SealedTree[],
  isBeside: (path: string) => boolean,
): Outcome {
  const alignment = bestAlignment(given, trees, isBeside);
  if (alignment && isIntact(alignment)) return alignment;
  const names = [...given.files]
    .filter(([path, { digest }]) => digest === undefined || !isBeside(path))
    .map(([path]) => path);
  const [only = ''] = names;
  const renamed = names.length === 1 ? findFile(given, only, trees) : undefined;
  if (renamed?.[1].seal.kind === 'file' && loadedSetOf(renamed[1].path) === undefined)
    return oneFile(
      renamed,
      only,
      [...given.files.keys()].filter((path) => path !== only),
    );
  if (!alignment?.mismatches.length) return { differences: [unknownSubject(given, trees, names)] };
  return { differences: alignmentDifferences(given, alignment), note: intactPart(given, alignment) };
}

function foundOutputs(given: Given, { tree, matched, at, folder }: Match): [FoundOutput, SealedFile][] {
  const outputs = new Map<string, [FoundOutput, SealedFile]>();
  for (const [inner, file] of matched) {
    const { root, seal } = file;
    const top = contains(root, folder) ? folder : root;
    const path = pathIn(given, top === folder ? at : posix.join(at, posix.relative(folder, top)));
    const entry = outputs.get(root) ?? [
      {
        path,
        sealed: tree.nameOf(file, top),
        output: seal.path,
        run: seal.run,
        stage: seal.stage,
        files: 0,
        bytes: 0,
      },
      file,
    ];
    outputs.set(root, entry);
    entry[0].files++;
    entry[0].bytes += given.files.get(inner)?.bytes ?? 0;
  }
  return [...outputs.values()].sort(([left], [right]) => right.bytes - left.bytes);
}

/** The file that says most about what a subject is: its largest, weights first. */
function mainFile({ files }: Given): string {
  const rank = (path: string): number => (isWeightsFile(path) ? 2 ** 50 : 0) + (files.get(path)?.bytes ?? 0);
  return [...files.keys()].sort((left, right) => rank(right) - rank(left))[0] ?? '';
}

/** Returns the candidate that a selection chose in place of the one that made this seal, if it did. */
function chosenInstead({ state, blobs }: Ancestry, seal: Seal): string | undefined {
  const run = state.runs.get(seal.run);
  const selection = run && selectionOf(run, planOf(run, blobs.json), seal.stage);
  return selection?.is_chosen === false ? selection.chosen : undefined;
}

/** Two candidates may seal the same bytes, and the subject then counts as the chosen one's. */
function preferringChosen(
  ancestry: Ancestry,
  trees: readonly SealedTree[],
  judge: (trees: readonly SealedTree[]) => Outcome,
): Outcome {
  const outcome = judge(trees);
  if ('differences' in outcome) return outcome;
  const isKept = (seal: Seal): boolean => chosenInstead(ancestry, seal) === undefined;
  if ([...new Set([...outcome.matched.values()].map(({ seal }) => seal))].every(isKept)) return outcome;
  const { run } = outcome.tree;
  const asChosen = judge([new SealedTree(ancestry, run, ancestry.seals(run.id).filter(isKept))]);
  return 'differences' in asChosen ? outcome : asChosen;
}

export interface SubjectQuestion {
  readonly path: string;
  /** Without one, any run of the history may have sealed it. */
  readonly run: RunState | undefined;
  /** The bundle and the auditor's other files, which may lie inside the subject. */
  readonly ownFiles: readonly string[];
  /** Accept a candidate that a selection passed over. */
  readonly anyCandidate?: boolean;
}

export async function checkSubject(
  history: History,
  { path, run, ownFiles, anyCandidate = false }: SubjectQuestion,
): Promise<{ verdict: SubjectVerdict; differences: Difference[] }> {
  const given = await readGiven(path);
  const ancestry = new Ancestry(history);
  const trees = (run ? [run] : [...ancestry.state.runs.values()]).map(
    (each) => new SealedTree(ancestry, each),
  );
  const own = new Set(ownFiles.map((file) => pathIdentity(file)));
  const ownNames = new Set(ownFiles.map((file) => posix.basename(file)));
  const kindOf = (inner: string): Harmless | undefined =>
    ownNames.has(posix.basename(inner)) && own.has(pathIdentity(pathIn(given, inner)))
      ? 'signature'
      : harmlessKind(given.path, inner);
  const outcome = preferringChosen(ancestry, trees, (among) =>
    given.kind === 'file'
      ? judgeFile(given, among)
      : judgeFolder(given, among, (inner) => kindOf(inner) !== undefined),
  );
  if ('differences' in outcome) {
    const main = mainFile(given);
    // Of the run's own sealed files, only a whole GGUF is of use by itself.
    const isTelling =
      !findFile(given, main, trees) || (main.endsWith('.gguf') && shardSetOf(main) === undefined);
    const note = outcome.note ?? (isTelling ? otherIdentity(history, given, main, trees) : undefined) ?? null;
    return {
      verdict: { path, ok: false, outputs: [], origin: null, beside: [], absent: [], note },
      differences: outcome.differences,
    };
  }
  const outputs = foundOutputs(given, outcome);
  const [, first] = outputs[0] ?? [];
  const verdict = {
    path,
    ok: true,
    outputs: outputs.map(([output]) => output),
    origin: first ? originOf(ancestry, first.seal) : null,
    beside: [...outcome.beside, ...given.unread].map((inner) => ({
      path: inner,
      as: kindOf(inner) ?? ('bookkeeping' as const),
    })),
    absent: outcome.absent,
    note: null,
  };
  const differences = (anyCandidate ? [] : outputs).flatMap(([output, { seal }]) => {
    const chosen = chosenInstead(ancestry, seal);
    return chosen === undefined ? [] : passedOverDifference(output.path, seal, chosen);
  });
  return { verdict, differences };
}
