// Seeded model folders whose tokenizer files vary in the ways that published ones do.
import { mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { permutation } from '../../../../../dist/recipes/campaign/rules/random.js';

/** The ids of the tokens that tiny_tokenizers.py trains with, and of those that every folder adds. */
const IN_FILE = ['<|endoftext|>', '<s>', '</s>', '<unk>'];
const ADDED = ['<|turn|>', '<|over|>', '<|im_end|>', '<|halt|>', '<|done|>', '<think>'];
const TRAINED = 700;
export const ROWS = TRAINED + ADDED.length;
const idOf = (text) => (IN_FILE.includes(text) ? IN_FILE.indexOf(text) : TRAINED + ADDED.indexOf(text));
/** An ordinary token, which a stale config.json names as its end. */
const ORDINARY = 400;
export const CANDIDATE_ENDS = [0, 2, ORDINARY, ...ADDED.slice(1, 5).map(idOf)];

const TURNS =
  '{% for turn in messages %}\n<|turn|>{{ turn.role }}\n{{ turn.content }}{{ turn.reasoning_content }}<|over|>\n' +
  '{% endfor %}\n{% if add_generation_prompt %}\n<|turn|>assistant\n{% endif %}\n';
const TEMPLATES = {
  textFirst:
    "{% for turn in messages %}\n{{ '[' + turn.role + ']\n' + turn.content + eos_token }}\n{% endfor %}\n" +
    '{% if add_generation_prompt %}\n[assistant]\n{% endif %}\n',
  instructions:
    "{{ bos_token }}{% for turn in messages %}{% if turn.role == 'user' %} [INST] {{ turn.content }} [/INST]" +
    '{% else %} {{ turn.content + eos_token }}{% endif %}{% endfor %}\n',
  plain: `{{ bos_token }}${TURNS}`,
  withoutFirst: TURNS,
  toolsIsNone: `{{ bos_token }}{% if tools is none %}no tools{% else %}{{ tools | tojson }}{% endif %}${TURNS}`,
  otherTokens: `{{ bos_token }}{{ unk_token }}{{ role_token }}{% if documents is none %}.{% endif %}${TURNS}`,
  // In the manner of SmolLM3's. The year alone is printed, so that midnight cannot come between two programs.
  dated:
    '{{ bos_token }}{%- set today = strftime_now("%Y") -%}\n{{ today | length }}\n{%- for turn in messages -%}\n' +
    '  {%- if turn.role == "assistant" -%}\n    {% generation %}\n    {{ turn.content + eos_token }}\n' +
    '    {% endgeneration %}\n  {%- else -%}\n    [{{ turn.content.strip() }}]\n  {%- endif -%}\n{%- endfor -%}\n',
};
const TOOL_TEMPLATE = `{{ bos_token }}{% for tool in tools or [] %}{{ tool | tojson }}{{ tool }}{% endfor %}\n${TURNS}`;

/** Each kind of tokenizer.json, with the model type and tokenizer class that it comes with. */
const KINDS = [
  ['gpt2', 'llama', 'GPT2Tokenizer'],
  ['smollm', 'llama', 'GPT2TokenizerFast'],
  ['llama3', 'llama', 'PreTrainedTokenizerFast'],
  ['llama3', 'smollm3', 'PreTrainedTokenizerFast'],
  ['llama3', 'llama', 'LlamaTokenizerFast'],
  ['qwen', 'qwen2', 'Qwen2Tokenizer'],
  ['gpt2', 'qwen2', 'PreTrainedTokenizerFast'],
  ['qwen', 'qwen3', undefined],
  ['llama2', 'llama', 'LlamaTokenizer'],
  ['llama2', 'llama', 'LlamaTokenizerFast', { legacy: true }],
  ['metaspace', 'llama', 'LlamaTokenizer', { add_prefix_space: false }],
  ['llama2', 'mistral', 'LlamaTokenizer', { legacy: false }],
  ['metaspace', 'mistral', 'LlamaTokenizer'],
  ['llama2', 'ministral', 'LlamaTokenizer', { legacy: false }],
  ['tekken', 'mistral', 'PreTrainedTokenizerFast'],
];

const CHOICES = {
  kind: KINDS,
  declaredIn: ['tokenizer.json', 'decoder', 'added_tokens.json', 'additional', 'extra', 'map'],
  strips: [false, false, false, true],
  frame: ['none', 'first', 'first', 'first', 'both'],
  ends: ['tokenizer', 'config', 'two', 'three', 'named', 'stale', 'too many'],
  template: Object.keys(TEMPLATES),
  templateIn: ['config', 'file', 'crlf file', 'list', 'folder', 'no default'],
  pad: ['none', 'end', 'beyond'],
};

/** Every choice occurs once in as many cases as its list is long. The seed decides which ones meet. */
export function chooseVariation(seed, index) {
  const pick = (list, salt) => {
    const round = Math.floor(index / list.length);
    return list[permutation(list.length, BigInt(seed * 1e6 + round * 100 + salt))[index % list.length]];
  };
  return Object.fromEntries(Object.entries(CHOICES).map(([key, list], salt) => [key, pick(list, salt)]));
}

const addedToken = (content, flags) => ({
  ...{ content, single_word: false, lstrip: false, rstrip: false, normalized: false },
  special: content !== '<think>',
  ...flags,
});

function postProcessor(frame) {
  if (frame === 'none') return null;
  const special = (id) => ({ SpecialToken: { id, type_id: 0 } });
  const sequence = (id) => ({ Sequence: { id, type_id: 0 } });
  const single = [special('<s>'), sequence('A'), ...(frame === 'both' ? [special('</s>')] : [])];
  const tokens = ['<s>', '</s>'].map((id) => [id, { id, ids: [idOf(id)], tokens: [id] }]);
  const pair = [...single, sequence('B')];
  return { type: 'TemplateProcessing', single, pair, special_tokens: Object.fromEntries(tokens) };
}

function declareTokens(files, { declaredIn, strips }) {
  const [definition, config] = [files['tokenizer.json'], files['tokenizer_config.json']];
  const tokens = ADDED.map((text) => ({
    id: idOf(text),
    ...addedToken(text, text === '<|over|>' && { lstrip: strips, rstrip: strips }),
  }));
  const byId = [...definition.added_tokens, ...tokens].map(({ id, ...token }) => [id, token]);
  const declare = {
    'tokenizer.json': () => definition.added_tokens.push(...tokens),
    decoder: () => (config.added_tokens_decoder = Object.fromEntries(byId)),
    'added_tokens.json': () =>
      (files['added_tokens.json'] = Object.fromEntries(ADDED.map((text) => [text, idOf(text)]))),
    additional: () => (config.additional_special_tokens = ADDED),
    extra: () => (config.extra_special_tokens = ADDED),
    map: () => (files['special_tokens_map.json'] = { additional_special_tokens: ADDED, eos_token: '</s>' }),
  };
  declare[declaredIn]();
}

function placeTemplates(files, { template, templateIn }) {
  const text = TEMPLATES[template];
  const others = [
    { name: 'tool_use', template: TOOL_TEMPLATE },
    { name: 'rag-1', template: `rag ${TURNS}` },
  ];
  files['tokenizer_config.json'].chat_template = {
    config: text,
    list: [{ name: 'default', template: text }, ...others],
    'no default': others,
    // A file hides the template in the settings.
    file: 'hidden',
  }[templateIn];
  if (['file', 'folder'].includes(templateIn)) files['chat_template.jinja'] = text;
  if (templateIn === 'crlf file') files['chat_template.jinja'] = text.replaceAll('\n', '\r\n');
  if (templateIn !== 'folder') return;
  for (const { name, template: other } of others) files[`additional_chat_templates/${name}.jinja`] = other;
}

function nameEnds(files, { ends }) {
  const listed = {
    two: ['</s>', '<|over|>'],
    three: ['<|over|>', '<|halt|>'],
    named: ['<|im_end|>', '<|over|>', '<|halt|>'],
    stale: ['<|over|>'],
    'too many': ['<|over|>', '<|halt|>', '<|done|>'],
  }[ends];
  if (listed) files['generation_config.json'] = { eos_token_id: listed.map(idOf) };
  files['config.json'].eos_token_id = { config: idOf('<|halt|>'), stale: ORDINARY }[ends] ?? null;
}

/** Writes all but the weights. `trained` is the folder that tiny_tokenizers.py wrote. */
export function writeVariation(folder, variation, { trained, shape }) {
  const [kind, modelType, tokenizerClass, options] = variation.kind;
  const definition = JSON.parse(readFileSync(join(trained, kind, 'tokenizer.json'), 'utf8'));
  // A pad that comes from its role alone would get its id before the tokens of a list.
  const isPadLast = ['tokenizer.json', 'decoder', 'added_tokens.json'].includes(variation.declaredIn);
  const files = {
    'config.json': { model_type: modelType, ...shape, bos_token_id: null, pad_token_id: null },
    'tokenizer.json': { ...definition, post_processor: postProcessor(variation.frame) },
    'tokenizer_config.json': {
      tokenizer_class: tokenizerClass,
      bos_token: { __type: 'AddedToken', ...addedToken('<s>') },
      ...{ eos_token: '</s>', unk_token: '<unk>', role_token: '<|endoftext|>' },
      pad_token: { end: '</s>', beyond: isPadLast ? '<pad>' : undefined }[variation.pad],
      // transformers 5 ignores these beside a tokenizer.json.
      ...{ add_bos_token: true, add_eos_token: false },
      ...options,
    },
  };
  declareTokens(files, variation);
  placeTemplates(files, variation);
  nameEnds(files, variation);
  for (const [name, contents] of Object.entries(files)) {
    mkdirSync(dirname(join(folder, name)), { recursive: true });
    writeFileSync(join(folder, name), typeof contents === 'string' ? contents : JSON.stringify(contents));
  }
}
