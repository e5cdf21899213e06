/** Pairs each parameter of the base with the merged model's, as transformers would load the two. */
import { TritiumError } from '../../../errors.js';
import { twinsOf } from '../../../models/ties.js';
import { isDropped, type NamedTensor, type Weights } from '../../../models/weights.js';
import { FailedCheck, failIfMisplaced, toSavedTensor, type SavedTensor } from './saved-tensors.js';

const HEAD = 'lm_head.weight';

export interface Pair {
  readonly before: SavedTensor;
  readonly after: SavedTensor;
}

export interface Models {
  readonly base: Weights;
  readonly merged: Weights;
}

export interface Pairing {
  /** By `tensorKey`. A tied matrix that neither folder stores twice has one pair. */
  readonly pairs: ReadonlyMap<string, Pair>;
  /** The tensors that only one folder has, and that transformers does not load. */
  readonly ignored: readonly NamedTensor[];
}

/** A tensor that only one of the folders has. */
interface LoneTensor {
  readonly key: string;
  readonly name: string;
  readonly has: Weights;
  readonly lacks: Weights;
}

/** Returns a folder's tensor for a parameter: its own, or else a tied one, by preference of the shape of `like`. */
function loadedAs(weights: Weights, key: string, like: NamedTensor): NamedTensor | undefined {
  const own = weights.tensors.get(key);
  if (own) return own;
  const twins = twinsOf(weights, key).flatMap((twin) => weights.tensors.get(twin) ?? []);
  return twins.find(({ shape }) => shape.join() === like.shape.join()) ?? twins[0];
}

/** Whether a folder has the rest of a tensor's module, or the rest of its layer and its like in another layer. */
function hasPlaceFor({ tensors }: Weights, key: string): boolean {
  const keys = [...tensors.keys()];
  const hasUnder = (prefix = '') => prefix !== '' && keys.some((other) => other.startsWith(prefix));
  const inAnyLayer = (name: string) => name.replace(/\.\d+\./g, '.N.');
  const moduleOf = (name: string) => name.replace(/[^.]*$/, '');
  return (
    keys.some((other) => moduleOf(other) === moduleOf(key)) ||
    (hasUnder(/^.*?\.\d+\./.exec(key)?.[0]) && keys.some((other) => inAnyLayer(other) === inAnyLayer(key)))
  );
}

/** Returns the failure for a tensor that only `has` stores, or a refusal if only the model's code could tell. */
function unpaired({ key, name, has, lacks }: LoneTensor): TritiumError {
  const problem = `is in ${has.folder}, but not in ${lacks.folder}`;
  const [ours, theirs] = [has.settings.className, lacks.settings.className];
  const areKnown = has.settings.hasParameter && lacks.settings.hasParameter;
  if (!areKnown && ours !== undefined && theirs !== undefined && ours !== theirs) {
    return new TritiumError(
      'input',
      `${name} ${problem}, and the audit cannot compare a ${ours} with a ${theirs}; load the base with the class that was merged, and save it as the base`,
    );
  }
  // Without a config no class can drop or rename a tensor, so the files are all that there is to compare.
  const isPlain = !has.settings.hasConfig || !lacks.settings.hasConfig;
  if (isPlain || has.settings.hasParameter || hasPlaceFor(lacks, key))
    return new FailedCheck('missing_tensor', name, `${problem}; merge again from this base`);
  return new TritiumError(
    'input',
    `${name} ${problem}, and the audit cannot tell whether transformers drops or renames it; load the base, save it with save_pretrained, and audit against that`,
  );
}

/** Fails if the merged model's config unties a head that neither folder stores, which would load as random numbers. */
function checkHeadIsTied({ base, merged }: Models): void {
  const { hasParameter, isTied } = merged.settings;
  if (!hasParameter || isTied || !base.settings.isTied || merged.tensors.has(HEAD)) return;
  const problem = `is not in ${merged.folder}, whose config does not tie it to the embedding`;
  throw new FailedCheck('missing_tensor', HEAD, `${problem}; merge again from this base`);
}

export function pairTensors({ base, merged }: Models): Pairing {
  const pairs = new Map<string, Pair>();
  const ignored: NamedTensor[] = [];
  const lone: LoneTensor[] = [];
  for (const [has, other] of [
    [base, merged],
    [merged, base],
  ] as const) {
    for (const [key, tensor] of has.tensors) {
      if (pairs.has(key)) continue;
      const counterpart = loadedAs(other, key, tensor);
      if (counterpart) {
        const [before, after] = has === base ? [tensor, counterpart] : [counterpart, tensor];
        pairs.set(key, { before: toSavedTensor(before), after: toSavedTensor(after) });
      } else if (isDropped(has, key)) ignored.push(tensor);
      else lone.push({ key, name: tensor.name, has, lacks: other });
    }
  }
  const lost = lone.filter(({ has }) => has === base).map(({ key }) => key);
  if (lost.length > 0) failIfMisplaced(merged, new Set(lost));
  const problems = lone.map(unpaired);
  // If tensors may have been renamed, then those that seem to be missing prove nothing.
  const problem = problems.find((each) => !(each instanceof FailedCheck)) ?? problems[0];
  if (problem) throw problem;
  checkHeadIsTied({ base, merged });
  return { pairs, ignored };
}
