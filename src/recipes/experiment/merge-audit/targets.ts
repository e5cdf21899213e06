/** Finds which of the base's tensors an adapter updates or replaces. */
import { TritiumError } from '../../../errors.js';
import { areTied, haveSameValues, twinsOf } from '../../../models/ties.js';
import { ADAPTER_CONFIG_FILE, tensorKey } from '../../../models/weights.js';
import type { Adapter, Update } from './adapter.js';
import type { Models, Pair } from './pairs.js';
import { isCastOf } from './precision.js';
import { FailedCheck, type SavedTensor } from './saved-tensors.js';

/** Containers that transformers adds, drops or reorders between a multimodal model's files and its modules. */
const CONTAINERS = /(?<=^|\.)(model|language_model|vision_model|text_model)\./g;

/** Returns the key of the pair for a module's tensor. A tied head that is stored nowhere has the embedding's. */
function keyOfPair(name: string, pairs: ReadonlyMap<string, Pair>, { base }: Models): string | undefined {
  const key = tensorKey(name, base.settings);
  if (pairs.has(key)) return key;
  const isAlike = (other: string) => other.replace(CONTAINERS, '') === key.replace(CONTAINERS, '');
  const alike = base.settings.hasParameter ? [] : [...pairs.keys()].filter(isAlike);
  return alike.length === 1 ? alike[0] : twinsOf(base, key).find((twin) => pairs.has(twin));
}

/** Returns `key`, and the keys of the tensors that are one matrix with it in the base. */
function withTiedKeys(key: string, pairs: ReadonlyMap<string, Pair>, { base }: Models): string[] {
  const { before } = pairs.get(key) as Pair;
  const isTwin = ([other, pair]: [string, Pair]) =>
    areTied(base.settings, key, other) && haveSameValues(pair.before, before);
  return [key, ...[...pairs].filter(isTwin).map(([other]) => other)];
}

/**
 * Returns the pairs, with the adapter's copies in place of the base's tensors, since PEFT loads them over those. A copy
 * may be the base's tensor in another float type. Any other was resized or trained, which is more than LoRA.
 */
export function withCopies(
  { copies }: Adapter,
  pairs: ReadonlyMap<string, Pair>,
  models: Models,
): Map<string, Pair> {
  const result = new Map(pairs);
  for (const [name, copy] of copies) {
    const key = keyOfPair(name, pairs, models);
    const original = key === undefined ? undefined : pairs.get(key)?.before;
    const [from, to] = [original?.floats, copy.floats];
    const isCopy =
      from && to && original?.shape.join() === copy.shape.join() && isCastOf(to, from, [to.encoding]);
    if (key === undefined || !isCopy) {
      throw new TritiumError(
        'input',
        `${copy.path}: ${copy.name} differs from the base's ${name}, which the audit does not support; if the embeddings were resized or trained, save that model and name it as the base`,
      );
    }
    for (const tied of withTiedKeys(key, pairs, models)) {
      const { before, after } = pairs.get(tied) as Pair;
      result.set(tied, { before: { ...copy, name: before.name }, after });
    }
  }
  return result;
}

function notInBase(name: string, { base }: Models): TritiumError {
  const { hasConfig, hasParameter } = base.settings;
  const problem = 'is a target of the adapter, but is not in the base';
  if (hasParameter || !hasConfig)
    return new FailedCheck('adapter_mismatch', name, `${problem}; name the base that it was trained on`);
  return new TritiumError(
    'input',
    `${name} ${problem}, unless transformers renames it, which the audit cannot tell; name the base that it was trained on, saved with save_original_format=False`,
  );
}

function checkedUpdate(
  { config }: Adapter,
  module: string,
  { a, b }: Pick<Update, 'a' | 'b'>,
  target: SavedTensor,
): Update {
  const mismatch = (problem: string) => new FailedCheck('adapter_mismatch', `${module}.weight`, problem);
  const { rank, scale } = config.forModule(module);
  const [[rankOfA, inputs], [outputs, rankOfB]] = [a.shape, b.shape];
  const shapes = `B [${b.shape.join(', ')}] and A [${a.shape.join(', ')}]`;
  if (rankOfA !== rank || rankOfB !== rank) {
    throw mismatch(
      `has ${shapes}, but ${ADAPTER_CONFIG_FILE} gives it rank ${rank}; use the config that came with them`,
    );
  }
  // PEFT transposes by each layer's class, but saves one flag for all. Only a square matrix needs the flag.
  const transposed = inputs === outputs ? config.fanInFanOut : target.shape[0] === inputs;
  if (target.shape.join() !== (transposed ? [inputs, outputs] : [outputs, inputs]).join()) {
    throw mismatch(
      `has shape [${target.shape.join(', ')}], but ${shapes}; name the base that they were trained on`,
    );
  }
  return { a, b, rank, scale, transposed };
}

export interface Targets {
  /** By the key of the pair that each changes. */
  readonly updates: ReadonlyMap<string, Update>;
  /** The tensors that the adapter does not name, but that took an update through a tie. */
  readonly tied: readonly string[];
}

/** Finds the pair that each update changes, and checks that their shapes fit. */
export function findTargets(adapter: Adapter, pairs: ReadonlyMap<string, Pair>, models: Models): Targets {
  const updates = new Map<string, Update>();
  const tied = new Set<string>();
  const { settings } = models.base;
  for (const [module, factors] of adapter.factors) {
    const name = `${module}.weight`;
    const key = keyOfPair(name, pairs, models);
    if (key === undefined) throw notInBase(name, models);
    const target = pairs.get(key) as Pair;
    const update = checkedUpdate(adapter, module, factors, target.before);
    // PEFT adds the update in place, so a head that is still tied passes it on to the embedding.
    for (const other of withTiedKeys(key, pairs, models)) {
      const { after } = pairs.get(other) as Pair;
      if (!haveSameValues(after, target.after)) continue;
      updates.set(other, update);
      if (areTied(settings, tensorKey(name, settings), other)) tied.add(after.name);
    }
  }
  return { updates, tied: [...tied] };
}
