/** What must hold of a baseline before hours are spent on it. Only headers are read. */
import { join } from 'node:path';
import { z } from 'zod';
import { TritiumError } from '../../../errors.js';
import { readStoredTensors } from '../../../formats/safetensors.js';
import { conform, parseJson } from '../../../formats/strict-json.js';
import { entryExists, pathIdentity } from '../../../platform/files/paths.js';
import { readSettings } from '../../../platform/files/text.js';
import { isFolder } from '../../../platform/run-folder.js';

const tokenIds = z.union([z.int(), z.array(z.int())], { error: 'must be a token id or a list of them' });
const withStops = z.object({ eos_token_id: tokenIds.nullish() });
const modelConfig = withStops.extend({ vocab_size: z.int({ error: 'must be a whole number' }) });

function readConfig<Value>(path: string, schema: z.ZodType<Value>): Value {
  return conform(schema, parseJson(readSettings(path, 'model config'), path), path);
}

export function modelFolder(given: string, flag: string): string {
  if (isFolder(given)) return pathIdentity(given);
  throw new TritiumError(
    'input',
    `${flag} ${given} is not a folder; fetch a hub model first, with \`hf download NAME --local-dir DIR\``,
  );
}

export function inspectBaseline(folder: string): { vocabulary: number; stop_ids: number[] } {
  const config = readConfig(join(folder, 'config.json'), modelConfig);
  const [name, other] =
    [...readStoredTensors(folder)].find(([, { dtype, shape }]) => shape.length === 2 && dtype !== 'BF16') ??
    [];
  if (other) {
    throw new TritiumError(
      'input',
      `${String(name)} in ${other.path} is ${other.dtype}, and the merge audit compares BF16; load the baseline with dtype=torch.bfloat16 and save it again`,
    );
  }
  const generation = join(folder, 'generation_config.json');
  const stops = [config, ...(entryExists(generation) ? [readConfig(generation, withStops)] : [])];
  return { vocabulary: config.vocab_size, stop_ids: stops.flatMap(({ eos_token_id }) => eos_token_id ?? []) };
}
