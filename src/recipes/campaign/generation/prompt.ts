/** The tokens that a prompt becomes, as transformers would give them to the model. */
import { errorMessage, TritiumError } from '../../../errors.js';
import { chatTemplateOf } from '../model/special-tokens.js';
import type { Tokenizer } from '../model/tokenizer.js';

async function asChat(tokenizer: Tokenizer, content: string): Promise<string> {
  const { files, special } = tokenizer;
  const template = chatTemplateOf(files);
  if (template === undefined)
    throw new TritiumError(
      'input',
      `${files.origin} has no chat template; leave out --chat, or use a chat model`,
    );
  const { Template } = await import('@huggingface/jinja');
  try {
    return new Template(template).render({
      messages: [{ role: 'user', content }],
      add_generation_prompt: true,
      bos_token: tokenizer.tokenOf(special.bos) ?? '',
      eos_token: tokenizer.tokenOf(special.eos) ?? '',
    });
  } catch (error) {
    throw new TritiumError(
      'input',
      `the chat template of ${files.origin} failed (${errorMessage(error).replace(/\s+/g, ' ')}); write the whole turn in --prompt, without --chat`,
    );
  }
}

export async function promptTokens(tokenizer: Tokenizer, prompt: string, chat = false): Promise<number[]> {
  // A template writes its own first token.
  const { ids } = await tokenizer.encode(chat ? await asChat(tokenizer, prompt) : prompt, { framed: !chat });
  if (ids.length > 0) return ids;
  const first = tokenizer.special.bos ?? tokenizer.special.endOfText;
  if (first !== undefined) return [first];
  throw new TritiumError(
    'input',
    'the prompt is empty, and the model has no token that starts a text; write one',
  );
}
