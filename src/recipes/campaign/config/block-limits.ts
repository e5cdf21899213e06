/** What a block campaign must choose from, and every reason for which llama.cpp's file could not be written. */
import { TritiumError } from '../../../errors.js';
import { familyNamed } from '../../../models/families.js';
import { contextLimit } from '../export/gguf-architecture.js';
import { ggufContents } from '../export/gguf.js';
import type { SourceModel } from '../model/folder.js';
import type { Tokenizer } from '../model/tokenizer.js';
import { minimumBytes, type AllocationProblem } from '../rules/blocks/allocation.js';
import { bitsFor, byteLimit, defaultBlockBits } from '../rules/blocks/sizes.js';
import type { BlockSettings } from '../rules/params.js';

const BLANK = '0'.repeat(64);
const ANY_PROVENANCE = {
  fingerprint: BLANK,
  sourceDigest: BLANK,
  studentDigest: BLANK,
  growthDigest: BLANK,
  completedStep: 0,
};

/** Lays out the file's header, which refuses a family or a tokenizer that llama.cpp would get wrong. */
async function measureHeader({ model, dimensions }: SourceModel, tokenizer: Tokenizer): Promise<number> {
  tokenizer.requireFits(dimensions.vocab);
  try {
    return (await ggufContents({ ...model, dimensions }, tokenizer, { provenance: ANY_PROVENANCE }))
      .headerBytes;
  } catch (error) {
    if (!(error instanceof TritiumError)) throw error;
    const remedy = 'distil it with the ladder, not for llama.cpp';
    throw new TritiumError('input', error.message.replace(/export with --format hf$/, remedy));
  }
}

function checkLimit(problem: AllocationProblem): void {
  const { model, settings } = problem;
  const refusal = (message: string) => new TritiumError('input', message);
  const minimum = minimumBytes(problem);
  if (minimum === undefined) {
    const widths = [...new Set([model.hidden, model.heads * model.head_dim, model.intermediate])].join(', ');
    const isNarrowed = settings.types !== undefined || settings.padding === 'never';
    throw refusal(
      isNarrowed
        ? `the allowed types do not fit all of this model's rows, whose widths are ${widths}; add one with blocks of 32 to quantiser.types, or allow padding`
        : `llama.cpp's types need rows in groups of 32, but this model's widths are ${widths}; distil it with the ladder, not for llama.cpp`,
    );
  }
  if (minimum <= byteLimit(model, settings)) return;
  const { size, bits = defaultBlockBits(model) } = settings;
  throw refusal(
    size === undefined
      ? `${bits} bits a weight are too few for this model in llama.cpp's types; ask for at least ${bitsFor(model, minimum)}`
      : `${size} bytes are too few for this model in llama.cpp's types; ask for at least ${minimum} (${Math.ceil(minimum / 1e4) / 100}MB)`,
  );
}

/** Returns what `allocate` needs. It throws if the campaign could not end in a file that meets its limit. */
export async function allocationProblem(
  source: SourceModel,
  tokenizer: Tokenizer,
  { settings, seqLen }: { readonly settings: BlockSettings; readonly seqLen: number },
): Promise<AllocationProblem> {
  const window = contextLimit(source.model);
  if (window !== undefined && seqLen > window) {
    throw new TritiumError(
      'input',
      `seq_len ${seqLen} exceeds the model's sliding window of ${window} tokens, which llama.cpp does not apply; lower it`,
    );
  }
  const problem = {
    model: source.dimensions,
    settings,
    ownHeadDim: familyNamed(source.model.config.family).gguf.ownHeadDim,
    headerBytes: await measureHeader(source, tokenizer),
  };
  checkLimit(problem);
  return problem;
}
