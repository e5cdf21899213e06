/**
 * Gives a chat the spaces that transformers gives it. With `add_space_prefix`, llama.cpp puts a space before every piece
 * of text between added tokens. A Metaspace step skips a piece that starts with one, and with `first` all but the first.
 */
import type { Tokenizer } from '../model/tokenizer.js';
import { stepsOf } from '../tokenizer/definition.js';
import type { AddedToken } from '../tokenizer/settings.js';

const CHAT = 'whole_chat';

export function prependScheme({ definition }: Tokenizer): unknown {
  const step = stepsOf(definition.pre_tokenizer).find(({ type }) => type === 'Metaspace');
  return step && (step.prepend_scheme ?? 'always');
}

/** Returns a template that ends in `rest`, in which `CHAT` is what `template` would print. */
function rewritten(template: string, rest: string): string {
  // Jinja drops the newline after a tag, the one that ends a template, and the blanks before a tag.
  return `{% set ${CHAT} %}\n${template.replace(/\n$/, '')}{{ '' }}{% endset %}${rest}`;
}

/** llama.cpp ignores a token's `lstrip` and `rstrip`, so the template leaves out the white space that they would take. */
function withStripping(template: string, { content, lstrip, rstrip }: AddedToken): string {
  if (!lstrip && !rstrip) return template;
  const token = JSON.stringify(content);
  const after = rstrip ? '(part if loop.first else part.lstrip())' : 'part';
  const printed = `${after} if loop.last else ${after}${lstrip ? '.rstrip()' : ''} + ${token}`;
  return rewritten(template, `{% for part in ${CHAT}.split(${token}) %}{{ ${printed} }}{% endfor %}`);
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
  const written = [template, ...samples].join();
  const used = (tokenizer.definition.added_tokens ?? []).filter(
    ({ id, content }) => [bos, eos].includes(id) || written.includes(content),
  );
  const tokens = used.map(({ content }) => content);
  const stripped = used.reduce(withStripping, template);
  const printing = (expression: string) => rewritten(stripped, `{{ ${expression} }}`);
  const startsWithAny = (texts: string[]) =>
    texts.map((text) => `${CHAT}.startswith(${JSON.stringify(text)})`).join(' or ');
  const startsWithToken = (sample: string) => tokens.some((token) => sample.startsWith(token));

  if (scheme === 'first' && !(samples.length > 0 && samples.every(startsWithToken)))
    return printing(`${CHAT} if ${startsWithAny([' ', ...tokens])} else ' ' + ${CHAT}`);
  if (scheme !== 'always') return stripped;
  const trimmed = tokens.map((token) => `.replace(${JSON.stringify(`${token} `)}, ${JSON.stringify(token)})`);
  return printing(`(${CHAT}[1:] if ${startsWithAny([' '])} else ${CHAT})${trimmed.join('')}`);
}
