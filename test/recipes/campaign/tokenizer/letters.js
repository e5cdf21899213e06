// The golden model with a tokenizer of five letters, whose prompts start with <s>.
import { writeModel } from '../golden-model.js';

export const [A, B, C, D, E, BOS, EOS, OVER] = [0, 1, 2, 3, 4, 5, 6, 7];
const FLAGS = { single_word: false, lstrip: false, rstrip: false, normalized: false, special: true };
const BYTE_LEVEL = { type: 'ByteLevel', add_prefix_space: false, trim_offsets: true, use_regex: true };

/** `frame` lists the special tokens around `$A`, the text. */
export function letterTokenizer(frame = ['<s>', '$A']) {
  const added = ['<s>', '</s>', '<|over|>'].map((content, index) => ({ id: BOS + index, content, ...FLAGS }));
  const single = frame.map((id) =>
    id === '$A' ? { Sequence: { id: 'A', type_id: 0 } } : { SpecialToken: { id, type_id: 0 } },
  );
  const tokens = added.map(({ id, content }) => [content, { id: content, ids: [id], tokens: [content] }]);
  return {
    added_tokens: added,
    pre_tokenizer: BYTE_LEVEL,
    decoder: BYTE_LEVEL,
    post_processor: {
      type: 'TemplateProcessing',
      single,
      pair: [],
      special_tokens: Object.fromEntries(tokens),
    },
    model: { type: 'BPE', vocab: { a: A, b: B, c: C, d: D, e: E }, merges: [] },
  };
}

/** Writes the model into a folder of the sandbox. `files` replace its own, and `config` adds to its settings. */
export function writeLetterModel(box, folder, { files, config } = {}) {
  const all = {
    'tokenizer.json': letterTokenizer(),
    'tokenizer_config.json': { bos_token: '<s>', eos_token: '</s>', ...config },
    ...files,
  };
  for (const [name, contents] of Object.entries(all)) box.write(`${folder}/${name}`, contents);
  return writeModel(box.path(folder));
}
