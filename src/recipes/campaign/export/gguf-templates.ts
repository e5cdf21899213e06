/** The chat templates of a GGUF file, written so that llama.cpp renders them as transformers does. */
import { TritiumError } from '../../../errors.js';
import type { Tokenizer } from '../model/tokenizer.js';
import { DEFAULT_TEMPLATE, templateDefaults } from '../tokenizer/chat.js';
import { renderTemplate, withUnixLineEnds } from '../tokenizer/jinja.js';
import { prependScheme, withTokenizerSpaces } from './gguf-spaces.js';
import type { SpecialTokenKeys } from './gguf-special-tokens.js';
import type { GgufPart } from './gguf-tokenizer.js';

type Variables = Readonly<Record<string, string | null | undefined>>;

const turns = (...roles: string[]) => roles.map((role) => ({ role, content: 'Hello' }));
const SAMPLE_CHATS = [turns('user'), turns('system', 'user'), turns('user', 'assistant', 'user')];

/** Returns each sample's text, or undefined where the template fails. */
function renderSamples(template: string, variables: Variables): Promise<(string | undefined)[]> {
  const render = (messages: object[]) =>
    renderTemplate(template, { ...variables, messages, add_generation_prompt: true }, new Date(0));
  return Promise.all(SAMPLE_CHATS.map((messages) => render(messages).catch(() => undefined)));
}

/**
 * llama.cpp defines only `bos_token` and `eos_token`, and `tools` only if there are some. Where that changes the
 * text, the template is made to set the other variables itself.
 */
async function withOwnDefaults(template: string, wanted: Variables, given: Variables): Promise<string> {
  const [expected, found] = await Promise.all([wanted, given].map((each) => renderSamples(template, each)));
  if (JSON.stringify(expected) === JSON.stringify(found)) return template;
  const statements = Object.keys({ ...given, ...wanted })
    .filter((name) => /^\w+$/.test(name) && template.includes(name) && wanted[name] !== given[name])
    .map((name) =>
      wanted[name] === null
        ? `{% set ${name} = ${name} if ${name} else none %}\n`
        : `{% set ${name} = ${JSON.stringify(wanted[name] ?? '')} %}\n`,
    );
  return statements.join('') + template;
}

async function sampleTexts(tokenizer: Tokenizer, template: string | undefined): Promise<string[]> {
  const samples = template === undefined ? [] : await renderSamples(template, templateDefaults(tokenizer));
  return samples.filter((sample) => sample !== undefined);
}

/**
 * llama.cpp adds to a chat whatever it adds to a plain prompt, where transformers leaves that to the template. The file
 * then follows the chat, since the user can type the rest into a plain prompt but cannot take it out of a chat.
 */
async function chatFraming(tokenizer: Tokenizer): Promise<GgufPart> {
  const [sample] = await sampleTexts(tokenizer, tokenizer.chatTemplates.get(DEFAULT_TEMPLATE));
  const { first, last } = await tokenizer.frame();
  const textOf = (id: number) => tokenizer.tokenOf(id) ?? '';
  const start = first.map(textOf).find((text) => sample?.startsWith(text) === false) ?? '';
  const end = last.map(textOf).find((text) => sample?.endsWith(text) === false) ?? '';
  const space = tokenizer.chatTemplates.size > 0 && prependScheme(tokenizer) === 'first' ? ' ' : '';
  const prompt = JSON.stringify(`${start}${space}TEXT${end}`);
  return {
    metadata: {
      ...(start && { 'tokenizer.ggml.add_bos_token': false }),
      ...(end && { 'tokenizer.ggml.add_eos_token': false }),
      ...(space && { 'tokenizer.ggml.add_space_prefix': false }),
    },
    differences:
      start || space || end
        ? [
            `llama.cpp cannot tokenise both chats and plain prompts as transformers does, so the file suits chats; write a plain prompt as ${prompt}`,
          ]
        : [],
  };
}

export async function templateKeys(tokenizer: Tokenizer, { bos, eos }: SpecialTokenKeys): Promise<GgufPart> {
  const wanted = templateDefaults(tokenizer);
  const given = { bos_token: tokenizer.tokenOf(bos) ?? '', eos_token: tokenizer.tokenOf(eos) ?? '' };
  const metadata: Record<string, string | string[]> = {};
  const names: string[] = [];
  for (const [name, template] of tokenizer.chatTemplates) {
    // llama.cpp's own converter allows no other characters in a key.
    const suffix = name.replace(/[^A-Za-z0-9]/g, '_');
    if (names.includes(suffix)) {
      throw new TritiumError(
        'input',
        `two chat templates of ${tokenizer.files.origin} would both be named ${suffix} in a GGUF; rename one`,
      );
    }
    if (name !== DEFAULT_TEMPLATE) names.push(suffix);
    const key = name === DEFAULT_TEMPLATE ? 'tokenizer.chat_template' : `tokenizer.chat_template.${suffix}`;
    const complete = await withOwnDefaults(withUnixLineEnds(template), wanted, given);
    metadata[key] = withTokenizerSpaces(tokenizer, complete, await sampleTexts(tokenizer, template));
  }
  if (names.length > 0) metadata['tokenizer.chat_templates'] = names;
  const framing = await chatFraming(tokenizer);
  const differences = [...framing.differences];
  if (names.length > 0 && !tokenizer.chatTemplates.has(DEFAULT_TEMPLATE))
    differences.push('the model has no default chat template, so llama.cpp will choose one for a chat');
  return { metadata: { ...metadata, ...framing.metadata }, differences };
}
