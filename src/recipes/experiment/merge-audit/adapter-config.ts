/** PEFT's adapter_config.json, and the rank and scale that PEFT derives from it for each module. */
import { z } from 'zod';
import { TritiumError } from '../../../errors.js';
import { conform, expecting, flag, wholeNumber } from '../../../formats/schema.js';
import { parseJson } from '../../../formats/strict-json.js';

/** Each of these makes a merge something other than base + scale x B x A. */
const UNSUPPORTED_KEYS = [
  'alora_invocation_tokens',
  'layer_replication',
  'lora_bias',
  'modules_to_save',
  'target_parameters',
  'trainable_token_indices',
];
/** Matches the keys of PEFT's variants, such as `use_dora`. A variant not known to merge plainly is refused. */
const VARIANT_KEY = /^use_|_config$/;
const PLAIN_VARIANT_KEYS = ['use_rslora', 'eva_config', 'velora_config'];
/** Other initialisations, such as PiSSA and LoftQ, rewrite the base's weights. */
const PLAIN_INITIALISATIONS = [true, false, 'gaussian', 'eva', 'orthogonal', 'mica', 'nora'];
/** Python reads these as anchors and a count, but JavaScript would read them as plain text. */
const PYTHON_ONLY_SYNTAX = /\\[AZz]|\{,\d*\}/;

const unsupported = (what: string) =>
  `${what}, which the audit does not support; it checks plain LoRA and rsLoRA`;
const alpha = z.number(expecting('a number'));
const byPattern = (value: z.ZodType<number>) =>
  z.record(z.string(), value, { error: 'must map patterns to numbers' }).nullish();

// The defaults are PEFT's.
const configSchema = z.looseObject(
  {
    peft_type: z.literal('LORA', { error: 'must be "LORA", the only kind of adapter that the audit checks' }),
    r: wholeNumber(1).default(8),
    lora_alpha: alpha.default(8),
    rank_pattern: byPattern(wholeNumber(1)),
    alpha_pattern: byPattern(alpha),
    use_rslora: flag.default(false),
    fan_in_fan_out: flag.default(false),
    bias: z.literal('none', { error: unsupported('asks for trained biases') }).optional(),
    init_lora_weights: z
      .literal(PLAIN_INITIALISATIONS, {
        error: ({ input }) => unsupported(`${JSON.stringify(input)} rewrites the base's weights`),
      })
      .optional(),
  },
  { error: "must hold a JSON object; save the adapter with PEFT's save_pretrained" },
);

export interface AdapterConfig {
  /** Whether weights are stored as inputs x outputs, as in GPT-2. */
  readonly fanInFanOut: boolean;
  /** `module` is a name in the base model, such as `model.layers.0.self_attn.q_proj`. */
  forModule(module: string): { readonly rank: number; readonly scale: number };
}

function isSet(value: unknown): boolean {
  return typeof value === 'object' && value !== null ? Object.keys(value).length > 0 : Boolean(value);
}

function isUnsupported(key: string): boolean {
  return UNSUPPORTED_KEYS.includes(key) || (VARIANT_KEY.test(key) && !PLAIN_VARIANT_KEYS.includes(key));
}

function compilePattern(pattern: string, label: string): RegExp {
  try {
    if (!PYTHON_ONLY_SYNTAX.test(pattern)) return new RegExp(`^(.*\\.)?(${pattern})$`);
  } catch (error) {
    if (!(error instanceof SyntaxError)) throw error;
  }
  throw new TritiumError(
    'input',
    `${label} has ${JSON.stringify(pattern)}, which the audit cannot read as Python would; write it with ^, $ and plain groups`,
  );
}

/** Looks modules up as PEFT does: the first pattern that matches the whole name, or all of it after a dot, wins. */
function lookup(
  patterns: Readonly<Record<string, number>> | null | undefined,
  label: string,
): (module: string) => number | undefined {
  const rules = Object.entries(patterns ?? {}).map(([pattern, value]) => ({
    expression: compilePattern(pattern, label),
    value,
  }));
  return (module) => rules.find(({ expression }) => expression.test(module))?.value;
}

export function parseAdapterConfig(text: string, file: string): AdapterConfig {
  const config = conform(configSchema, parseJson(text, file, Number), file);
  const refused = Object.keys(config).find((key) => isUnsupported(key) && isSet(config[key]));
  if (refused !== undefined) throw new TritiumError('input', `${file}: ${unsupported(`${refused} is set`)}`);

  const rankOf = lookup(config.rank_pattern, `${file}: rank_pattern`);
  const alphaOf = lookup(config.alpha_pattern, `${file}: alpha_pattern`);
  return {
    fanInFanOut: config.fan_in_fan_out,
    forModule(module) {
      const rank = rankOf(module) ?? config.r;
      const divisor = config.use_rslora ? Math.sqrt(rank) : rank;
      return { rank, scale: (alphaOf(module) ?? config.lora_alpha) / divisor };
    },
  };
}
