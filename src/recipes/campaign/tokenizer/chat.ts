/** A model's chat templates, rendered with the variables and line ends that transformers gives them. */
import { z } from 'zod';
import { errorMessage, TritiumError } from '../../../errors.js';
import { anObject } from '../model/config.js';
import {
  CHAT_TEMPLATE_FILE,
  parseSettings,
  templateNameOf,
  TOKENIZER_CONFIG_FILE,
  type TokenizerFiles,
} from '../model/tokenizer-files.js';
import type { Tokenizer } from '../model/tokenizer.js';
import { renderTemplate } from './jinja.js';

export const DEFAULT_TEMPLATE = 'default';
const TOOL_TEMPLATE = 'tool_use';
const REASONING_FIELDS = ['reasoning_content', 'thinking', 'reasoning'];

const templateSchema = z.object(
  {
    chat_template: z
      .union(
        [
          z.string().transform((template) => ({ [DEFAULT_TEMPLATE]: template })),
          z
            .array(z.object({ name: z.string(), template: z.string() }))
            .transform((list) => Object.fromEntries(list.map(({ name, template }) => [name, template]))),
          z.record(z.string(), z.string()),
        ],
        { error: 'must be a template, or a list of named ones' },
      )
      .nullish(),
  },
  anObject,
);

/** Returns the templates by name, as they are written. Any template file hides all those in the settings. */
export function readChatTemplates(files: TokenizerFiles): Map<string, string> {
  const inFiles = Object.entries(files.texts).flatMap(([path, text]) => {
    const name = path === CHAT_TEMPLATE_FILE ? DEFAULT_TEMPLATE : templateNameOf(path);
    return name === undefined ? [] : [[name, text] as const];
  });
  if (inFiles.length > 0) return new Map(inFiles);
  return new Map(
    Object.entries(parseSettings(files, TOKENIZER_CONFIG_FILE, templateSchema).chat_template ?? {}),
  );
}

export type ChatMessage = Readonly<Record<string, unknown>>;

export interface ChatRequest {
  readonly messages: readonly ChatMessage[];
  readonly tools?: readonly unknown[];
  /** Further variables for the template, such as `enable_thinking`. */
  readonly variables?: Readonly<Record<string, unknown>>;
  /** Ends the text with the opening of the assistant's turn. */
  readonly generationPrompt?: boolean;
  /** By default `tool_use` for a chat with tools, if the model has that template, and otherwise `default`. */
  readonly template?: string;
  /** The time that `strftime_now` shows. A corpus needs a fixed one, so that its ids are the same every day. */
  readonly now?: Date;
  /** What to do if the model has no template, or if the template fails. */
  readonly remedy: string;
}

/** Drops null fields, and gives a turn's reasoning under both names that templates use. */
function normalised(message: ChatMessage): ChatMessage {
  const fields = Object.fromEntries(Object.entries(message).filter(([, value]) => value !== null));
  const reasoning = REASONING_FIELDS.map((key) => fields[key]).find((value) => value !== undefined);
  return reasoning === undefined ? fields : { thinking: reasoning, ...fields, reasoning_content: reasoning };
}

/** Returns the variables that do not depend on the conversation. */
export function templateDefaults({ settings }: Tokenizer): Record<string, string | null> {
  const tokens = [...(settings?.named ?? [])].map(([role, { content }]) => [role, content] as const);
  return { ...Object.fromEntries(tokens), tools: null, documents: null };
}

function chooseTemplate({ files, chatTemplates }: Tokenizer, request: ChatRequest): string {
  const usual = request.tools && chatTemplates.has(TOOL_TEMPLATE) ? TOOL_TEMPLATE : DEFAULT_TEMPLATE;
  const name = request.template ?? usual;
  const template = chatTemplates.get(name);
  if (template !== undefined) return template;
  if (chatTemplates.size === 0)
    throw new TritiumError('input', `${files.origin} has no chat template; ${request.remedy}`);
  const remedy = request.template === undefined ? `save one as ${CHAT_TEMPLATE_FILE}` : 'name one of those';
  const names = JSON.stringify([...chatTemplates.keys()]);
  throw new TritiumError(
    'input',
    `${files.origin} has no chat template named ${JSON.stringify(name)}, only ${names}; ${remedy}`,
  );
}

/** With this setting transformers spells out the control tokens in a message, which the Rust library cannot do. */
function refuseControlTokens(tokenizer: Tokenizer, { messages, tools }: ChatRequest): void {
  if (!tokenizer.settings?.config.sanitize_control_tokens) return;
  tokenizer.refuseSpecialTokensIn(JSON.stringify([messages, tools]), 'sanitize_control_tokens');
}

/** Returns the text of a conversation. The template writes any first token, so encode it without `framed`. */
export async function renderChat(tokenizer: Tokenizer, request: ChatRequest): Promise<string> {
  const template = chooseTemplate(tokenizer, request);
  refuseControlTokens(tokenizer, request);
  const variables = {
    ...templateDefaults(tokenizer),
    ...request.variables,
    ...(request.tools && { tools: request.tools }),
    messages: request.messages.map(normalised),
    add_generation_prompt: request.generationPrompt ?? false,
  };
  try {
    return await renderTemplate(template, variables, request.now ?? new Date());
  } catch (error) {
    const cause = errorMessage(error).replace(/\s+/g, ' ');
    throw new TritiumError(
      'input',
      `the chat template of ${tokenizer.files.origin} failed (${cause}); ${request.remedy}`,
    );
  }
}
