/** What `distill` is asked for, and which of its two methods that means. */
import { join } from 'node:path';
import { TritiumError } from '../../../errors.js';
import { entryExists } from '../../../platform/files/paths.js';
import type { EngineRequest } from '../engine/request.js';
import { readCampaign } from '../submission.js';
import { readTokenizer } from '../model/tokenizer.js';
import { DEFAULT_TEXT_FIELD, type TextOptions } from '../text/documents.js';
import { readTextTokens } from '../text/tokens.js';
import type { TeacherKind } from './defaults.js';
import type { Split } from './split.js';
import { CONFIG_FILE } from './workspace.js';

export interface DistillRequest extends Pick<TextOptions, 'onLeftOut'> {
  readonly modelFolder: string;
  readonly output: string;
  readonly text: string;
  readonly textField?: string;
  readonly heldOut?: string;
  readonly heldOutTokens?: number;
  readonly steps?: number;
  readonly seqLen?: number;
  readonly windowsPerStep?: number;
  readonly quantiser?: 'ladder' | 'absmean';
  readonly planes?: number;
  readonly bits?: number;
  readonly teacher?: TeacherKind;
  /** A u64 in decimal. */
  readonly seed?: string;
  readonly lr?: number;
  readonly checkpointEvery?: number;
  readonly budget?: string;
  readonly engine?: EngineRequest['engine'];
  readonly cudaDevice?: number;
  readonly fresh?: boolean;
}

/** What a method makes of a request. */
export interface Recipe {
  readonly split: Split;
  readonly teacher: TeacherKind;
  readonly steps: number;
  /** The config's keys that are the method's own. */
  readonly settings: Readonly<Record<string, unknown>>;
  /** The tokens that were read, if the text has more. */
  readonly cutAt?: number;
}

/** `distill` takes no token ids, so a .json file is JSONL whether or not a field is named. */
export function textReader(request: DistillRequest): (path: string, limit: number) => Promise<Uint32Array> {
  const tokenizer = readTokenizer(request.modelFolder);
  const field = request.textField ?? DEFAULT_TEXT_FIELD;
  return (path, most) => readTextTokens(path, tokenizer, { ...request, field, most });
}

/** A command that names no method continues with the one in its output folder. */
export function quantiserOf({ quantiser, planes, bits, output }: DistillRequest): 'ladder' | 'absmean' {
  const asksForLadder = quantiser === 'ladder' || bits !== undefined;
  const asksForAbsmean = quantiser === 'absmean' || planes !== undefined;
  if (asksForLadder && asksForAbsmean) {
    throw new TritiumError(
      'input',
      '--bits belongs to --quantiser ladder, and --planes to --quantiser absmean; choose one of the two',
    );
  }
  if (asksForLadder || asksForAbsmean) return asksForLadder ? 'ladder' : 'absmean';
  const config = join(output, CONFIG_FILE);
  return entryExists(config) && !readCampaign(config).config.quantiser ? 'absmean' : 'ladder';
}
