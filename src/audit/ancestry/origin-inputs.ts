/** Sorts what a model's steps read from outside into code, data, holdouts and base models. */
import { posix } from 'node:path';
import type { Evidence, FileDigest } from '../../events/values.js';
import { isModelCompanion, isWeightsFile } from '../../evidence/model/names.js';
import { partsOfInput } from '../../evidence/parts.js';
import { isSecretFile } from '../../evidence/secret-files.js';
import { hubSnapshotOf } from '../../formats/hub-paths.js';
import { workingTree } from '../../platform/run-folder.js';
import { reportedParams } from '../../projections/reported/latest.js';
import { filesOf } from '../../projections/run/listings.js';
import { frozenHoldouts } from '../../projections/run/looks.js';
import { planOf } from '../../projections/run/rules.js';
import type { RunState } from '../../projections/run/state.js';
import { findRecipe } from '../../recipes/index.js';
import type { Ancestry, Step, TracedInput } from './ancestry.js';

/** The names under which the Trainer and its callback report the model that they loaded. */
const MODEL_PARAMS = ['model', 'model_name_or_path', '_name_or_path'];

export type OriginInput = Pick<Evidence, 'path' | 'digest' | 'kind'> & { readonly run: string };

export interface BaseModel {
  readonly run: string;
  /** Its hub name, or else its path. */
  readonly name: string;
  /** The hub's commit, which is read from the path of its snapshot. */
  readonly revision: string | null;
  /** `inputs`: its weights were frozen. `reported`: a stage only named it, and nothing ties that name to bytes. */
  readonly basis: 'inputs' | 'reported';
  readonly weights: FileDigest[];
}

export interface OriginInputs {
  /** A folder that holds both code and data is in both lists. What an ancestor made is in neither. */
  readonly code: OriginInput[];
  readonly data: OriginInput[];
  readonly holdouts: OriginInput[];
  readonly base_models: BaseModel[];
}

/** The files of an input that no ancestor made. */
function outsideFiles({ input, whole, files }: TracedInput, { blobs }: Ancestry): FileDigest[] {
  const all = whole === null ? filesOf(input, blobs.json) : [];
  return all
    .map(({ path, digest }) => ({ path: posix.normalize(path), digest }))
    .filter(({ path }) => !files.has(path));
}

/** Groups weights into models: one for each folder with a config, and one for each other file. */
function weightsByModel(files: readonly FileDigest[]): Map<string, FileDigest[]> {
  const configured = new Set(
    files.filter(({ path }) => isModelCompanion(path)).map(({ path }) => posix.dirname(path)),
  );
  const models = new Map<string, FileDigest[]>();
  for (const file of files.filter(({ path }) => isWeightsFile(path))) {
    const folder = posix.dirname(file.path);
    // Tensors of data are saved in the same formats as weights.
    const isModel = /\.gguf$|(model|weights|base|pretrained|teacher)[^/]*$/i.test(file.path);
    const name = configured.has(folder) ? folder : isModel ? file.path : undefined;
    if (name !== undefined) models.set(name, [...(models.get(name) ?? []), file]);
  }
  return models;
}

function frozenModels(
  ancestry: Ancestry,
  run: RunState,
  steps: readonly Step[],
  files: FileDigest[],
): BaseModel[] {
  const tree = workingTree(run, planOf(run, ancestry.blobs.json));
  const models = [...weightsByModel(files)];
  const [recorded] = steps.flatMap(({ stage }) => {
    const record = ancestry.lastRecord(run.id, stage);
    return (record && findRecipe(run.recipe)?.hubModel?.(record)) ?? [];
  });
  return models.map(([path, weights]) => {
    const hub = hubSnapshotOf(posix.resolve(tree, path)) ?? (models.length === 1 ? recorded : undefined);
    return { run: run.id, name: hub?.name ?? path, revision: hub?.commit ?? null, basis: 'inputs', weights };
  });
}

/** The models that stages say they loaded, except those that are an input or an earlier stage's output. */
function reportedModels(
  ancestry: Ancestry,
  run: RunState,
  steps: readonly Step[],
  read: FileDigest[],
): BaseModel[] {
  const folders = [run.folder, workingTree(run, planOf(run, ancestry.blobs.json))];
  const known = [...read, ...steps.flatMap(({ outputs }) => outputs)];
  const isKnown = (name: string): boolean =>
    folders.some((folder) => {
      const named = `${posix.resolve(folder, name)}/`;
      return known.some(({ path }) => {
        const place = `${posix.resolve(folder, path)}/`;
        return place.startsWith(named) || named.startsWith(place);
      });
    });
  const models = steps.flatMap(({ stage }) => {
    const work = run.stages.get(stage);
    const params = work ? reportedParams(work) : {};
    const given = MODEL_PARAMS.map((key) => params[key]).find(
      (value) => typeof value === 'string' && value !== '',
    );
    if (typeof given !== 'string' || isKnown(given)) return [];
    const hub = hubSnapshotOf(given);
    const revision =
      hub?.commit ?? (typeof params.model_revision === 'string' ? params.model_revision : null);
    return [{ run: run.id, name: hub?.name ?? given, revision, basis: 'reported' as const, weights: [] }];
  });
  return [...new Map(models.map((model) => [model.name, model])).values()];
}

/** `steps` are the run's own steps that led to the model. */
export function originInputsOf(ancestry: Ancestry, run: RunState, steps: readonly Step[]): OriginInputs {
  const entry = ({ path, digest, kind }: Evidence): OriginInput => ({ run: run.id, path, digest, kind });
  const holdouts = frozenHoldouts(run, planOf(run, ancestry.blobs.json));
  const traced = steps.flatMap(({ seq }) => ancestry.inputsOf(seq));
  const distinct = [
    ...new Map(traced.map((each) => [`${each.input.digest} ${each.input.path}`, each])).values(),
  ];
  const inputs = distinct
    .filter(({ input }) => !holdouts.some(({ path }) => path === input.path))
    .map((each) => ({ input: each.input, files: outsideFiles(each, ancestry) }));
  const frozen = frozenModels(
    ancestry,
    run,
    steps,
    inputs.flatMap(({ files }) => files),
  );
  const weights = new Set(frozen.flatMap((model) => model.weights.map(({ path }) => path)));
  const modelFolders = new Set([...weights].map((path) => posix.dirname(path)));
  const isOfModel = (path: string): boolean =>
    weights.has(path) ||
    (modelFolders.has(posix.dirname(path)) && (isModelCompanion(path) || /\.md$/.test(path)));
  const holding = (part: 'sources' | 'data'): OriginInput[] =>
    inputs
      .filter(({ input, files }) =>
        files.some(
          ({ path }) =>
            !isOfModel(path) && !isSecretFile(path) && partsOfInput(input.path, path).includes(part),
        ),
      )
      .map(({ input }) => entry(input));
  const read = distinct.flatMap(({ input }) => filesOf(input, ancestry.blobs.json));
  const reported = reportedModels(ancestry, run, steps, read).filter(
    ({ name }) => !frozen.some((model) => model.name === name),
  );
  return {
    code: holding('sources'),
    data: holding('data'),
    holdouts: holdouts.map(entry),
    base_models: [...frozen, ...reported],
  };
}
