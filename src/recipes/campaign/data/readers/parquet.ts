/** Reads Parquet, one row group at a time and only the columns that hold the documents. */
import { brotliDecompressSync, gunzipSync } from 'node:zlib';
import { decompress as unzstd } from 'fzstd';
import { asyncBufferFromFile, parquetMetadataAsync, parquetReadObjects, parquetSchema } from 'hyparquet';
import { errorMessage, expectedFailure, TritiumError } from '../../../../errors.js';
import {
  CHAT_FIELD,
  chooseField,
  documentOf,
  filledField,
  TEMPLATE_FIELDS,
  type Document,
} from './records.js';

/** hyparquet has Snappy built in. Its own package of the other codecs needs WebAssembly. */
const compressors = {
  GZIP: (bytes: Uint8Array) => gunzipSync(bytes),
  BROTLI: (bytes: Uint8Array) => brotliDecompressSync(bytes),
  ZSTD: (bytes: Uint8Array) => unzstd(bytes),
};
const CODECS = ['UNCOMPRESSED', 'SNAPPY', ...Object.keys(compressors)];

async function orRefusal<Result>(path: string, reading: Promise<Result>): Promise<Result> {
  try {
    return await reading;
  } catch (error) {
    if (expectedFailure(error)) throw error;
    throw new TritiumError(
      'input',
      `${path} is a damaged or cut Parquet file (${errorMessage(error).replace(/\p{Cc}/gu, ' ')}); download or save it again`,
    );
  }
}

/** Gives a chat the values that it would have in JSONL: 64-bit integers become numbers, and missing values null. */
function asJson(row: Record<string, unknown>): Record<string, unknown> {
  const replace = (_: string, value: unknown) =>
    typeof value === 'bigint' ? Number(value) : (value ?? null);
  return JSON.parse(JSON.stringify(row, replace)) as Record<string, unknown>;
}

export async function* readParquet(path: string, named: string | undefined): AsyncGenerator<Document> {
  const file = await asyncBufferFromFile(path);
  const metadata = await orRefusal(path, parquetMetadataAsync(file));
  const names = parquetSchema(metadata).children.map(({ element }) => element.name);
  const field = chooseField(names, named, path, 'columns');
  const wanted = [field, named ?? CHAT_FIELD, ...TEMPLATE_FIELDS];
  const columns = names.filter((name) => wanted.includes(name));

  let rowStart = 0;
  for (const group of metadata.row_groups) {
    for (const { meta_data: chunk } of group.columns) {
      if (!chunk || !columns.includes(chunk.path_in_schema[0] ?? '') || CODECS.includes(chunk.codec))
        continue;
      throw new TritiumError(
        'input',
        `${path} is compressed with ${chunk.codec}; save it with Snappy, Zstandard, gzip or Brotli`,
      );
    }
    const rowEnd = rowStart + Number(group.num_rows);
    // Without `utf8: false`, a column of bytes such as images would pass for text.
    const options = { file, metadata, columns, rowStart, rowEnd, compressors, utf8: false };
    for (const [index, row] of (await orRefusal(path, parquetReadObjects(options))).entries()) {
      // A missing value is an empty document, as an empty cell of a CSV file is.
      const filled = filledField(row, field, named);
      if (filled === undefined) continue;
      yield documentOf(
        Array.isArray(row[filled]) ? asJson(row) : row,
        filled,
        `${path}, row ${rowStart + index + 1}`,
      );
    }
    rowStart = rowEnd;
  }
}
