import type { ModelSource } from './engine/engine.js';
import { readModelFolder, type FloatModel } from './model/folder.js';
import { planGrowth, type GrowthReceipt } from './model/growth.js';
import { modelSource } from './model/model.js';
import type { CampaignParams } from './rules/params.js';
import type { Dimensions } from './rules/records.js';

export interface Source {
  readonly model: FloatModel;
  readonly growth: GrowthReceipt;
  /** The student's. */
  readonly dimensions: Dimensions;
  /** The untrained student: the model, grown if the config asks. */
  readonly student: ModelSource;
}

export function readSource(params: Pick<CampaignParams, 'model_dir' | 'growth'>): Source {
  const model = readModelFolder(params.model_dir);
  const width = model.dimensions.intermediate;
  const growth = planGrowth(
    width,
    params.growth?.intermediate_size ?? width,
    BigInt(params.growth?.seed ?? 0),
  );
  const dimensions = { ...model.dimensions, intermediate: growth.new_width };
  return { model, growth, dimensions, student: modelSource(model, growth) };
}
