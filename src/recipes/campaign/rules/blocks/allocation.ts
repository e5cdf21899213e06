/** Chooses each matrix's block type, and whether to pad, for the least expected loss within a campaign's limit. */
import type { BlockSettings } from '../params.js';
import type { Dimensions, Widths } from '../records.js';
import { parameterCount, sum } from '../tensors.js';
import { chooseOptions, fewestBytes } from './knapsack.js';
import { fitsAxis, fullPadding, paddedLength, paddedMatrices, widthsOf } from './padding.js';
import { aligned, byteLimit, floatAllowance, type Allocation } from './sizes.js';
import { blockType, storedBytes, TRAINED_TYPES, type TrainedTypeName } from './types.js';

/** Padding that adds more than this share of the weights costs more than finer types win back. */
export const MAX_PADDING_SHARE = 0.2;
/** Q2_0 needs a recent llama.cpp and is slow on x86, so it must cut the damage to this share to be chosen. */
const Q2_0_DAMAGE_SHARE = 0.67;

export interface AllocationProblem {
  readonly model: Dimensions;
  readonly settings: Pick<BlockSettings, 'bits' | 'size' | 'types' | 'padding'>;
  /** Whether llama.cpp lets this family's heads differ in width from its stream. */
  readonly ownHeadDim: boolean;
  /** Everything in the file before its first tensor. */
  readonly headerBytes: number;
}

/** The expected loss of each of a matrix's `candidateTypes`. */
export type Damages = Partial<Record<TrainedTypeName, number>>;

interface Layout {
  readonly widths: Widths;
  /** For each matrix, the types that fit it. */
  readonly options: readonly (readonly { readonly type: TrainedTypeName; readonly bytes: number }[])[];
  /** What counts against the limit besides the matrices. */
  readonly otherBytes: number;
}

function candidateWidths({ model, settings, ownHeadDim }: AllocationProblem): Widths[] {
  const [own, full] = [widthsOf(model), fullPadding(model, ownHeadDim)];
  if (settings.padding !== 'auto') return [settings.padding === 'never' ? own : full];
  const streams = full.hidden === own.hidden ? [own] : [own, full];
  const intermediates = [...new Set([own.intermediate, full.intermediate])];
  return streams.flatMap((stream) => intermediates.map((intermediate) => ({ ...stream, intermediate })));
}

/** Returns the layouts in which every matrix has a type. */
function possibleLayouts(problem: AllocationProblem): Layout[] {
  const { model, settings, headerBytes } = problem;
  const allowed = TRAINED_TYPES.filter((name) => settings.types?.includes(name) ?? true);
  const layouts = candidateWidths(problem).map((widths) => ({
    widths,
    options: paddedMatrices(model, widths).map(({ rows, cols }) =>
      allowed.flatMap((name) => {
        const type = blockType(name);
        const bytes = aligned(storedBytes(type, paddedLength(rows) * paddedLength(cols)));
        return fitsAxis(type, cols) ? [{ type: name, bytes }] : [];
      }),
    ),
    otherBytes: floatAllowance({ ...model, ...widths }) + (settings.size === undefined ? 0 : headerBytes),
  }));
  return layouts.filter(({ options }) => options.every((fitting) => fitting.length > 0));
}

function smallestSize({ options, otherBytes }: Layout): number {
  return sum(options.map(fewestBytes)) + otherBytes;
}

/** Returns the lowest `byteLimit` that can be met, or undefined if some matrix has no type at all. */
export function minimumBytes(problem: AllocationProblem): number | undefined {
  const sizes = possibleLayouts(problem).map(smallestSize);
  return sizes.length === 0 ? undefined : Math.min(...sizes);
}

function promisingLayouts(problem: AllocationProblem): Layout[] {
  const { model, settings } = problem;
  const affordable = possibleLayouts(problem).filter(
    (each) => smallestSize(each) <= byteLimit(model, settings),
  );
  const light = affordable.filter(
    ({ widths }) =>
      parameterCount({ ...model, ...widths }) <= (1 + MAX_PADDING_SHARE) * parameterCount(model),
  );
  return light.length > 0 ? light : affordable;
}

/** Returns, for each matrix, the types whose damage `allocate` needs. */
export function candidateTypes(problem: AllocationProblem): TrainedTypeName[][] {
  const layouts = promisingLayouts(problem);
  return (layouts[0]?.options ?? []).map((_, matrix) =>
    TRAINED_TYPES.filter((name) =>
      layouts.some(({ options }) => options[matrix]?.some(({ type }) => type === name)),
    ),
  );
}

/** Returns the allocation with the least damage that does not use `excluded`, if one meets the limit. */
function bestAllocation(problem: AllocationProblem, damages: readonly Damages[], excluded?: TrainedTypeName) {
  const limit = byteLimit(problem.model, problem.settings);
  const results = promisingLayouts(problem).flatMap(({ widths, options, otherBytes }) => {
    const lists = options.map((fitting, matrix) =>
      fitting
        .filter(({ type }) => type !== excluded)
        .map((option) => ({ ...option, damage: damages[matrix]?.[option.type] ?? NaN })),
    );
    const chosen = chooseOptions(lists, limit - otherBytes);
    if (!chosen) return [];
    return [
      { widths, types: chosen.map(({ type }) => type), damage: sum(chosen.map(({ damage }) => damage)) },
    ];
  });
  return results.sort((left, right) => left.damage - right.damage)[0];
}

/** The limit must be at least `minimumBytes`. A list of `types` is taken as it is, Q2_0 included. */
export function allocate(problem: AllocationProblem, damages: readonly Damages[]): Allocation {
  const best = bestAllocation(problem, damages);
  if (!best) throw new RangeError('no allocation meets the limit');
  const isAvoidable = best.types.includes('Q2_0') && problem.settings.types === undefined;
  const plain = isAvoidable ? bestAllocation(problem, damages, 'Q2_0') : undefined;
  const { types, widths } = plain && best.damage >= Q2_0_DAMAGE_SHARE * plain.damage ? plain : best;
  return { types, widths };
}
