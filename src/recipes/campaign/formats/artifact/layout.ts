/** The byte layout of an artifact, and its writer. The reader checks a file against the same layout. */
import { open } from 'node:fs/promises';
import { isInteger, stringify } from 'lossless-json';
import { z } from 'zod';
import { F32_BYTES } from '../../../../formats/bytes.js';
import { readFloats } from '../../../../formats/float-arrays.js';
import { parseJson } from '../../../../formats/strict-json.js';
import { BulkHasher, readChunks } from '../../../../platform/hashing/digest.js';
import type { ExportStatistics, Student } from '../../engine/engine.js';
import type { ModelConfig } from '../../model/config.js';
import type { FloatModel } from '../../model/folder.js';
import type { GrowthReceipt } from '../../model/growth.js';
import { tensorOf } from '../../model/model.js';
import { isTokenizerFile, TOKENIZER_FILE, type TokenizerFiles } from '../../model/tokenizer-files.js';
import { GGUF_ALIGNMENT } from '../../rules/blocks/sizes.js';
import { ladderBytes } from '../../rules/ladder.js';
import type { Dimensions } from '../../rules/records.js';
import { floatText } from '../../rules/report/json-text.js';
import { matricesOf, streamNormsOf, vectorsOf } from '../../rules/tensors.js';
import { layOutGguf, type GgufLayout, type GgufTensor } from '../gguf.js';
import { saltRowBytes } from './rows.js';

export const KEY_PREFIX = 'tritium.training_salt.';
export const F32_TYPE = 0;
const SALT_ROWS_TYPE = 169;
const LADDER_TYPE = 170;
export const LADDER_FORMAT = 'ladder.v1';

/** Where an artifact came from. Digests are bare hex. */
export interface Provenance {
  readonly fingerprint: string;
  readonly sourceDigest: string;
  readonly studentDigest: string;
  readonly completedStep: number;
  /** For the ladder, the maximum over all rows. */
  readonly planes: number;
  readonly growth: GrowthReceipt;
}

/** The extra contents of a ladder artifact. */
export interface LadderContents {
  /** For each matrix in canonical order, how many planes each of its rows has. */
  readonly planes: readonly Uint8Array[];
  readonly tokenizer?: Pick<TokenizerFiles, 'texts'>;
}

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
  ladder?: LadderContents,
): GgufLayout {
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

/** Parses integers as bigints, so that a `number` always means a float. */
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

/** Returns the model config as an artifact embeds it: sorted keys, no whitespace, and all required keys spelt out. */
export function canonicalConfig(
  text: string,
  sizes: { readonly vocab: number; readonly intermediate: number; readonly tied_head: boolean },
): string {
  return compact({
    hidden_act: 'silu',
    ...(parseJson(text, 'the model config', typedNumber) as object),
    tie_word_embeddings: sizes.tied_head,
    vocab_size: BigInt(sizes.vocab),
    intermediate_size: BigInt(sizes.intermediate),
  });
}

const FILE_KEY_PREFIX = 'tritium.file.';
/** Splits a file into strings, since GGUF readers limit a string's length and drop a leading byte-order mark. */
const PIECE = /.{1,32768}\ufeff*/gsu;

type Texts = TokenizerFiles['texts'];

export function tokenizerKeys(texts: Texts): Record<string, string[]> {
  return Object.fromEntries(
    Object.entries(texts).map(([name, text]) => [FILE_KEY_PREFIX + name, text.match(PIECE) ?? []]),
  );
}

/** Returns the embedded tokenizer files. Only known names are read, so an export cannot be made to write elsewhere. */
export function tokenizerTextsIn(metadata: Readonly<Record<string, unknown>>): Texts | undefined {
  const names = Object.keys(metadata)
    .filter((key) => key.startsWith(FILE_KEY_PREFIX))
    .map((key) => key.slice(FILE_KEY_PREFIX.length));
  const texts = Object.fromEntries(
    names.filter(isTokenizerFile).flatMap((name) => {
      const pieces = z.array(z.string()).safeParse(metadata[FILE_KEY_PREFIX + name]).data;
      return pieces ? [[name, pieces.join('')]] : [];
    }),
  );
  return TOKENIZER_FILE in texts ? texts : undefined;
}

/** Writes what the student trained, with the source's frozen vectors, into the file at `path`. */
export async function writeArtifact(
  path: string,
  parts: {
    readonly source: FloatModel;
    readonly student: Student;
    readonly provenance: Provenance;
    readonly ladder?: LadderContents;
  },
): Promise<ExportStatistics> {
  const { source, student, provenance, ladder } = parts;
  const { header, tensors, fileBytes } = layOutArtifact(source.config, source.dimensions, provenance, ladder);
  const trainedNorms = ladder ? streamNormsOf(source.dimensions) : [];
  const isTrained = ({ name, type }: GgufTensor) =>
    type !== F32_TYPE || trainedNorms.some((norm) => norm.name === name);
  const file = await open(path, 'w');
  try {
    await file.writeFile(header);
    await file.truncate(fileBytes);
    for (const { name, offset, bytes } of tensors.filter((tensor) => !isTrained(tensor))) {
      const values = Buffer.from(readFloats(tensorOf(source, name)).buffer);
      const { bytesWritten } = await file.write(values, 0, bytes, offset);
      if (bytesWritten < bytes)
        throw Object.assign(new Error(`${path} was not written whole`), { code: 'ENOSPC' });
    }
  } finally {
    await file.close();
  }
  return student.exportWeights(tensors.filter(isTrained).map(({ offset }) => ({ path, offset })));
}
