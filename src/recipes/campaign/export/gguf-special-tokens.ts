/** The GGUF keys that make llama.cpp start, end and stop a text as tritium does. */
import { TritiumError } from '../../../errors.js';
import { GENERATION_CONFIG_FILE } from '../model/tokenizer-files.js';
import type { Tokenizer } from '../model/tokenizer.js';
import type { GgufPart } from './gguf-tokenizer.js';

const ENDS_OF_TURN = ['<|eot_id|>', '<|im_end|>', '<|end|>', '<end_of_turn>'];
/** llama.cpp stops at any token with one of these names, whatever the file says. */
const STOPS_BY_NAME = [
  ...ENDS_OF_TURN,
  ...['<|endoftext|>', '<|end_of_text|>', '</s>', '<eos>', '[EOS]', '<｜end▁of▁sentence｜>', '<|eom_id|>'],
  ...['<EOT>', '_<EOT>', '[EOT]', '<end_of_utterance>', '<turn|>', '<|tool_response>'],
  ...['<|return|>', '<|call|>', '<|calls|>', '<|flush|>'],
  ...['<|fim_pad|>', '<fim-pad>', '<fim_pad>', '<PAD>', '<|file_sep|>'],
  ...['<|fim_repo|>', '<|repo_name|>', '<fim-repo>', '<REPO>', '<reponame>'],
];

function refusal({ files }: Tokenizer, problem: string, remedy = 'export with --format hf'): TritiumError {
  return new TritiumError('input', `the tokenizer of ${files.origin} ${problem}; ${remedy}`);
}

export function listTokens(tokenizer: Tokenizer, ids: readonly number[]): string {
  return ids.map((id) => JSON.stringify(tokenizer.tokenOf(id) ?? id)).join(', ');
}

/** Chooses the two end tokens that a GGUF can name besides `eos`. Those that llama.cpp does not know come first. */
function furtherEnds(tokenizer: Tokenizer, stops: readonly number[]): { eot?: number; eom?: number } {
  const isNamed = (names: readonly string[], id: number) => names.includes(tokenizer.tokenOf(id) ?? '');
  const unknown = stops.filter((id) => !isNamed(STOPS_BY_NAME, id));
  if (unknown.length > 2) {
    throw refusal(
      tokenizer,
      `also ends a text at ${listTokens(tokenizer, unknown)}, but a GGUF can name only two of those`,
      `shorten eos_token_id in ${GENERATION_CONFIG_FILE}, or export with --format hf`,
    );
  }
  const eot = unknown[0] ?? stops.find((id) => isNamed(ENDS_OF_TURN, id));
  return { eot, eom: [...unknown, ...stops].find((id) => id !== eot) };
}

export interface SpecialTokenKeys extends GgufPart {
  readonly bos: number | undefined;
  readonly eos: number | undefined;
}

/** `neverWritten` stands in for a missing end token, without which llama.cpp would stop at an ordinary one. */
export async function specialTokenKeys(
  tokenizer: Tokenizer,
  vocab: number,
  neverWritten: number | undefined,
): Promise<SpecialTokenKeys> {
  const { special } = tokenizer;
  const withRow = (id: number | undefined) => (id !== undefined && id < vocab ? id : undefined);
  const { first, last } = await tokenizer.frame();
  tokenizer.requireRows([...first, ...last], vocab, 'every prompt');
  const stops = special.stops.filter((id) => id < vocab);
  for (const added of [first, last]) {
    if (added.length > 1)
      throw refusal(
        tokenizer,
        `adds ${listTokens(tokenizer, added)} at one end of a text, where llama.cpp adds one token`,
      );
  }
  if (last.some((id) => !stops.includes(id)))
    throw refusal(
      tokenizer,
      `adds ${listTokens(tokenizer, last)} after a text, where llama.cpp adds only an end token`,
    );

  const bos = first[0] ?? withRow(special.bos);
  const eos = last[0] ?? withRow(special.eos) ?? stops[0] ?? neverWritten;
  const { eot, eom } = furtherEnds(
    tokenizer,
    stops.filter((id) => id !== eos),
  );
  const unwanted = STOPS_BY_NAME.flatMap((name) => withRow(tokenizer.idOf(name)) ?? []).filter(
    (id) => !stops.includes(id),
  );
  return {
    bos,
    eos,
    metadata: {
      'tokenizer.ggml.bos_token_id': bos,
      'tokenizer.ggml.eos_token_id': eos,
      'tokenizer.ggml.eot_token_id': eot,
      'tokenizer.ggml.eom_token_id': eom,
      'tokenizer.ggml.unknown_token_id': withRow(special.unknown),
      'tokenizer.ggml.padding_token_id': withRow(special.padding),
      'tokenizer.ggml.add_bos_token': first.length > 0,
      'tokenizer.ggml.add_eos_token': last.length > 0,
    },
    differences:
      unwanted.length > 0
        ? [
            `llama.cpp also stops at ${listTokens(tokenizer, unwanted)}, which it takes for an end token by its name`,
          ]
        : [],
  };
}
