/**
 * Gives a chat the spaces that transformers gives it. With `add_space_prefix`, llama.cpp puts a space before every piece
 * of text between added tokens. A Metaspace step skips a piece that starts with one, and with `first` all but the first.
 */
import type { Tokenizer } from '../model/tokenizer.js';
import { stepsOf } from '../tokenizer/definition.js';

const CHAT = 'whole_chat';

export function prependScheme({ definition }: Tokenizer): unknown {
  const step = stepsOf(definition.pre_tokenizer).find(({ type }) => type === 'Metaspace');
  return step && (step.prepend_scheme ?? 'always');
}

/** Returns a template that prints `expression`, in which `CHAT` is what `template` would print. */
function rewritten(template: string, expression: string): string {
  // Jinja drops the newline after a tag, the one that ends a template, and the blanks before a tag.
  return `{% set ${CHAT} %}\n${template.replace(/\n$/, '')}{{ '' }}{% endset %}{{ ${expression} }}`;
}

/**
 * `samples` are some of the template's chats. For `first`, the file must turn `add_space_prefix` off, and the template
 * writes the one space. For `always`, the template leaves out the spaces that llama.cpp will put back.
 */
export function withTokenizerSpaces(
  tokenizer: Tokenizer,
  template: string,
  samples: readonly string[],
): string {
  const scheme = prependScheme(tokenizer);
  const { bos, eos } = tokenizer.special;
  const tokens = (tokenizer.definition.added_tokens ?? [])
    .filter(({ id, content }) => [bos, eos].includes(id) || [template, ...samples].join().includes(content))
    .map(({ content }) => content);
  const startsWithAny = (texts: string[]) =>
    texts.map((text) => `${CHAT}.startswith(${JSON.stringify(text)})`).join(' or ');
  const holdsForAll = (test: (sample: string) => boolean) => samples.length > 0 && samples.every(test);

  if (scheme === 'first' && !holdsForAll((sample) => tokens.some((token) => sample.startsWith(token))))
    return rewritten(template, `${CHAT} if ${startsWithAny([' ', ...tokens])} else ' ' + ${CHAT}`);
  if (scheme !== 'always') return template;
  const trimmed = tokens.map((token) => `.replace(${JSON.stringify(`${token} `)}, ${JSON.stringify(token)})`);
  return rewritten(template, `(${CHAT}[1:] if ${startsWithAny([' '])} else ${CHAT})${trimmed.join('')}`);
}
