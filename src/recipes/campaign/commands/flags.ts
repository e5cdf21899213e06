/** The flags that several of the campaign's commands share. */
import { InvalidArgumentError, Option, type Command } from 'commander';
import { wholeNumber, wholeNumberIn } from '../../../cli/shared/io.js';
import { TritiumError } from '../../../errors.js';
import type { EngineRequest } from '../config/engine-keys.js';
import type { EngineSelection } from '../engine/choice.js';
import type { Engine } from '../engine/engine.js';

export interface EngineFlags {
  readonly engine?: EngineRequest['engine'];
  readonly cudaDevice?: number;
}

export async function toEngineRequest({ engine, cudaDevice }: EngineFlags): Promise<EngineRequest> {
  const { engineConflicts } = await import('../config/engine-keys.js');
  const request = { engine, cuda_device: cudaDevice };
  const [conflict] = engineConflicts(request);
  if (conflict) throw new TritiumError('input', `--cuda-device ${conflict[1]}`);
  return request;
}

export function announce(selection: EngineSelection): EngineSelection {
  if (selection.note !== undefined) console.error(`engine: ${selection.note}`);
  return selection;
}

export async function onChosenEngine<Result>(
  flags: EngineFlags,
  use: (engine: Engine) => Promise<Result>,
): Promise<Result> {
  const { selectEngine, withEngine } = await import('../engine/choice.js');
  const selection = await selectEngine(await toEngineRequest(flags), { keepsRunning: true });
  return withEngine(announce(selection), use);
}

export function withEngineFlags(command: Command): Command {
  const engine = new Option('--engine <name>', 'the engine (default: auto, which uses a GPU if it can)');
  return command
    .addOption(engine.choices(['auto', 'native', 'torch']))
    .option('--cuda-device <n>', 'the GPU to use, by its CUDA ordinal', wholeNumber);
}

export function seed(written: string): string {
  if (/^\d+$/.test(written) && BigInt(written) < 2n ** 64n) return String(BigInt(written));
  throw new InvalidArgumentError('Give a whole number from 0 to 18446744073709551615.');
}

/** Parses a flag that names a corpus. Repeating it would otherwise drop all but the last one. */
export function oneCorpus(path: string, previous: string | undefined): string {
  if (previous === undefined) return path;
  throw new InvalidArgumentError(`It would replace ${previous}. Put the files in one folder, and name that.`);
}

export const planes = wholeNumberIn(1, 3);
export const TEXT_FIELD = 'the key or column that holds each text or chat (default: text, or else messages)';

export const TOKENIZER =
  "use this model's tokenizer; needed only by an artifact that has none, away from its campaign";

export function withExportFlags(command: Command): Command {
  const format = new Option('--format <format>', 'for transformers, or for llama.cpp');
  return command
    .addOption(format.choices(['hf', 'gguf']).makeOptionMandatory())
    .requiredOption('--output <path>', 'a folder (hf) or file (gguf) that does not exist yet')
    .option('--tokenizer <model>', TOKENIZER)
    .option('--gpu', 'store matrices of one plane as Q2_0, which CUDA and Metal can run')
    .option(
      '--pad',
      "pad an unquantised model's widths with zeros, so that llama-quantize can use every type",
    );
}
