/** Where each byte of an artifact goes. The writer fills this layout and the reader demands it. */
import { isInteger, stringify } from 'lossless-json';
import { z } from 'zod';
import { F32_BYTES } from '../../../formats/bytes.js';
import { parseJson } from '../../../formats/strict-json.js';
import { BulkHasher, readChunks } from '../../../platform/hashing/digest.js';
import { saltRowBytes } from '../formats/artifact/rows.js';
import { GGUF_ALIGNMENT, layOutGguf, type GgufLayout, type GgufTensor } from '../formats/gguf.js';
import type { ModelConfig } from '../model/config.js';
import type { GrowthReceipt } from '../model/growth.js';
import { TOKENIZER_FILE, TOKENIZER_FILES, type TokenizerFiles } from '../model/tokenizer-files.js';
import { ladderBytes } from '../rules/ladder.js';
import type { Dimensions } from '../rules/records.js';
import { floatText } from '../rules/report/json-text.js';
import { matricesOf, vectorsOf } from '../rules/tensors.js';

export const KEY_PREFIX = 'tritium.training_salt.';
export const F32_TYPE = 0;
const SALT_ROWS_TYPE = 169;
const LADDER_TYPE = 170;
export const LADDER_FORMAT = 'ladder.v1';

/** Digests are bare hex. */
export interface Provenance {
  readonly fingerprint: string;
  readonly sourceDigest: string;
  readonly studentDigest: string;
  readonly completedStep: number;
  /** In a ladder, the most that any row has. */
  readonly planes: number;
  readonly growth: GrowthReceipt;
}

/** What only the ladder's artifact has. */
export interface Ladder {
  /** For each matrix in canonical order, how many planes each of its rows has. */
  readonly planes: readonly Uint8Array[];
  readonly tokenizer?: Pick<TokenizerFiles, 'texts'>;
}

export type ArtifactLayout = GgufLayout<GgufTensor>;

export function receiptJson(growth: GrowthReceipt): string {
  return stringify(growth) ?? '';
}

/** Version 2 adds biases and q/k norms. A reader of version 1 would drop them, so it must refuse the file. */
function formatTag(student: Dimensions): string {
  return `${student.tied_head ? 'tied' : 'untied'}-swiglu.v${student.qkv_bias || student.qk_norm ? 2 : 1}`;
}

export function layOutArtifact(
  config: ModelConfig,
  source: Dimensions,
  provenance: Provenance,
  ladder?: Ladder,
): ArtifactLayout {
  const student = { ...source, intermediate: provenance.growth.new_width };
  const metadata = {
    'general.alignment': GGUF_ALIGNMENT,
    'general.architecture': config.family,
    'tritium.salt.format': ladder ? LADDER_FORMAT : 'salt-rows.v1',
    [`${KEY_PREFIX}completed_step`]: BigInt(provenance.completedStep),
    [`${KEY_PREFIX}format`]: ladder ? LADDER_FORMAT : formatTag(student),
    [`${KEY_PREFIX}growth_receipt_json`]: receiptJson(provenance.growth),
    [`${KEY_PREFIX}hf_config_json`]: canonicalConfig(config.text, student),
    [`${KEY_PREFIX}initial_student_digest`]: provenance.studentDigest,
    [`${KEY_PREFIX}plan_fingerprint`]: provenance.fingerprint,
    [`${KEY_PREFIX}salt_planes`]: provenance.planes,
    [`${KEY_PREFIX}source_model_digest`]: provenance.sourceDigest,
    ...tokenizerKeys(ladder?.tokenizer?.texts ?? {}),
  };
  return layOutGguf(metadata, [
    ...matricesOf(student).map(({ name, rows, cols }, index) => ({
      name,
      dimensions: [cols, rows],
      ...(ladder
        ? { type: LADDER_TYPE, bytes: ladderBytes(cols, ladder.planes[index] ?? new Uint8Array()) }
        : { type: SALT_ROWS_TYPE, bytes: rows * saltRowBytes(cols, provenance.planes) }),
    })),
    ...vectorsOf(student).map(({ name, length }) => ({
      name,
      dimensions: [length],
      type: F32_TYPE,
      bytes: length * F32_BYTES,
    })),
  ]);
}

export async function packageId(path: string): Promise<string> {
  const hasher = new BulkHasher('tritium transport package id v1');
  await readChunks(path, (bytes) => hasher.update(bytes));
  return `trp1_${hasher.hex()}`;
}

/** The model's config as an artifact embeds it: keys sorted, no whitespace, and floats still floats. */

/** Integers become bigints, which leaves `number` to mean a float. */
function typedNumber(literal: string): bigint | number {
  if (!isInteger(literal) || literal === '-0') return Number(literal);
  const value = BigInt(literal);
  return value >= -(2n ** 63n) && value < 2n ** 64n ? value : Number(literal);
}

function compact(value: unknown): string {
  if (typeof value === 'bigint') return String(value);
  if (typeof value === 'number') return floatText(value);
  if (Array.isArray(value)) return `[${value.map(compact).join(',')}]`;
  if (typeof value !== 'object' || value === null) return JSON.stringify(value);
  const members = Object.entries(value)
    .sort(([left], [right]) => Buffer.compare(Buffer.from(left), Buffer.from(right)))
    .map(([key, member]) => `${JSON.stringify(key)}:${compact(member)}`);
  return `{${members.join(',')}}`;
}

/** Three defaults are written out, because upstream's reader has none for them. */
export function canonicalConfig(
  text: string,
  sizes: { readonly vocab: number; readonly intermediate: number },
): string {
  return compact({
    hidden_act: 'silu',
    tie_word_embeddings: false,
    ...(parseJson(text, 'the model config', typedNumber) as object),
    vocab_size: BigInt(sizes.vocab),
    intermediate_size: BigInt(sizes.intermediate),
  });
}

/** How an artifact carries its tokenizer: each file's text is a list of strings under a key of its own. */

const FILE_KEY_PREFIX = 'tritium.file.';
/** Readers of GGUF limit a string's length, and drop a byte-order mark that starts one. */
const PIECE = /.{1,32768}\ufeff*/gsu;

type Texts = TokenizerFiles['texts'];

export function tokenizerKeys(texts: Texts): Record<string, string[]> {
  return Object.fromEntries(
    Object.entries(texts).map(([name, text]) => [FILE_KEY_PREFIX + name, text.match(PIECE) ?? []]),
  );
}

/** Only known names are read, so no artifact can make an export write elsewhere. */
export function tokenizerTextsIn(metadata: Readonly<Record<string, unknown>>): Texts | undefined {
  const texts = Object.fromEntries(
    TOKENIZER_FILES.flatMap((name) => {
      const pieces = z.array(z.string()).safeParse(metadata[FILE_KEY_PREFIX + name]).data;
      return pieces ? [[name, pieces.join('')]] : [];
    }),
  );
  return TOKENIZER_FILE in texts ? texts : undefined;
}
