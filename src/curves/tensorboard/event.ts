/** Decodes the scalars and hyper-parameters of TensorBoard's `Event` message. The field numbers are those of its .proto files. */
import { PbfReader } from 'pbf';
import type { ParamValue } from '../../events/values.js';

const EVENT = { wallTime: 1, step: 2, fileVersion: 3, summary: 5, sessionLog: 7 };
const SESSION_LOG = { status: 1 };
const SESSION_START = 1;
const SUMMARY = { value: 1 };
const VALUE = { tag: 1, simpleValue: 2, tensor: 8, metadata: 9 };
const METADATA = { pluginData: 1 };
const PLUGIN_DATA = { name: 1, content: 2 };
const HPARAMS_DATA = { sessionStart: 3 };
const SESSION_START_INFO = { hparams: 1 };
const MAP_ENTRY = { key: 1, value: 2 };
const JSON_VALUE = { number: 2, string: 3, bool: 4 };
const TENSOR = { dtype: 1, shape: 2, content: 4, floats: 5, doubles: 6, ints: 7, longs: 10, halves: 13 };
const SHAPE = { dim: 2 };
const DIM = { size: 1 };
const DTYPE = { float: 1, double: 2, int32: 3, int64: 9, half: 19 };

export interface TensorBoardEvent {
  /** In seconds. */
  time: number;
  step: number;
  /** It only states the file's format. */
  isHeader: boolean;
  /** The writer starts again from `step`, as `purge_step` makes it. */
  isRestart: boolean;
  readonly scalars: [string, number][];
  readonly params: [string, ParamValue][];
}

type Readers = Record<number, (pbf: PbfReader) => unknown>;

/** Calls the reader of each field that has one, and skips the others. */
function readFields(bytes: Uint8Array, readers: Readers): void {
  new PbfReader(bytes).readFields((field, _result, pbf) => void readers[field]?.(pbf), null);
}

function messagesAt(bytes: Uint8Array, field: number): Uint8Array[] {
  const messages: Uint8Array[] = [];
  readFields(bytes, { [field]: (pbf) => messages.push(pbf.readBytes()) });
  return messages;
}

function varintAt(bytes: Uint8Array, field: number): number {
  let value = 0;
  readFields(bytes, { [field]: (pbf) => (value = pbf.readVarint(true)) });
  return value;
}

function fromHalf(bits: number): number {
  const [exponent, fraction] = [(bits >> 10) & 31, (bits & 1023) / 1024];
  const finite = exponent === 0 ? fraction * 2 ** -14 : (1 + fraction) * 2 ** (exponent - 15);
  return (bits & 0x8000 ? -1 : 1) * (exponent < 31 ? finite : fraction === 0 ? Infinity : NaN);
}

const FROM_CONTENT: Record<number, (content: Buffer) => number> = {
  [DTYPE.float]: (content) => content.readFloatLE(),
  [DTYPE.double]: (content) => content.readDoubleLE(),
  [DTYPE.int32]: (content) => content.readInt32LE(),
  [DTYPE.int64]: (content) => Number(content.readBigInt64LE()),
  [DTYPE.half]: (content) => fromHalf(content.readUInt16LE()),
};

/** Returns the number in a tensor that holds exactly one. */
function tensorScalar(tensor: Uint8Array): number | undefined {
  const dims = messagesAt(tensor, TENSOR.shape).flatMap((shape) => messagesAt(shape, SHAPE.dim));
  const fromContent = FROM_CONTENT[varintAt(tensor, TENSOR.dtype)];
  if (!fromContent || dims.some((dim) => varintAt(dim, DIM.size) !== 1)) return undefined;
  const values: number[] = [];
  readFields(tensor, {
    [TENSOR.content]: (pbf) => values.push(fromContent(Buffer.from(pbf.readBytes()))),
    [TENSOR.floats]: (pbf) => pbf.readPackedFloat(values),
    [TENSOR.doubles]: (pbf) => pbf.readPackedDouble(values),
    [TENSOR.ints]: (pbf) => pbf.readPackedVarint(values, true),
    [TENSOR.longs]: (pbf) => pbf.readPackedVarint(values, true),
    [TENSOR.halves]: (pbf) => values.push(fromHalf(pbf.readPackedVarint()[0] ?? 0)),
  });
  return values[0];
}

function hyperParameter(entry: Uint8Array): [string, ParamValue] {
  const param: [string, ParamValue] = ['', null];
  readFields(entry, {
    [MAP_ENTRY.key]: (pbf) => (param[0] = pbf.readString()),
    [MAP_ENTRY.value]: (outer) =>
      readFields(outer.readBytes(), {
        [JSON_VALUE.number]: (pbf) => (param[1] = pbf.readDouble()),
        [JSON_VALUE.string]: (pbf) => (param[1] = pbf.readString()),
        [JSON_VALUE.bool]: (pbf) => (param[1] = pbf.readBoolean()),
      }),
  });
  return param;
}

function readValue(bytes: Uint8Array, { scalars, params }: TensorBoardEvent): void {
  const value: { tag?: string; simple?: number; tensor?: Uint8Array; plugin?: string; content?: Uint8Array } =
    {};
  readFields(bytes, {
    [VALUE.tag]: (pbf) => (value.tag = pbf.readString()),
    [VALUE.simpleValue]: (pbf) => (value.simple = pbf.readFloat()),
    [VALUE.tensor]: (pbf) => (value.tensor = pbf.readBytes()),
    [VALUE.metadata]: (outer) => {
      for (const data of messagesAt(outer.readBytes(), METADATA.pluginData)) {
        readFields(data, {
          [PLUGIN_DATA.name]: (pbf) => (value.plugin = pbf.readString()),
          [PLUGIN_DATA.content]: (pbf) => (value.content = pbf.readBytes()),
        });
      }
    },
  });
  // Some writers name the plugin only in a tag's first value.
  const { tag, simple, tensor, content, plugin = 'scalars' } = value;
  const scalar = simple ?? (tensor && plugin === 'scalars' ? tensorScalar(tensor) : undefined);
  if (tag && scalar !== undefined) scalars.push([tag, scalar]);
  if (plugin !== 'hparams' || !content) return;
  for (const start of messagesAt(content, HPARAMS_DATA.sessionStart)) {
    for (const entry of messagesAt(start, SESSION_START_INFO.hparams)) params.push(hyperParameter(entry));
  }
}

/** Returns undefined for bytes that are no such message. */
export function decodeEvent(bytes: Uint8Array): TensorBoardEvent | undefined {
  const event: TensorBoardEvent = {
    time: 0,
    step: 0,
    isHeader: false,
    isRestart: false,
    scalars: [],
    params: [],
  };
  try {
    readFields(bytes, {
      [EVENT.wallTime]: (pbf) => (event.time = pbf.readDouble()),
      [EVENT.step]: (pbf) => (event.step = pbf.readVarint(true)),
      [EVENT.fileVersion]: () => (event.isHeader = true),
      [EVENT.sessionLog]: (pbf) =>
        (event.isRestart = varintAt(pbf.readBytes(), SESSION_LOG.status) === SESSION_START),
      [EVENT.summary]: (pbf) =>
        messagesAt(pbf.readBytes(), SUMMARY.value).forEach((value) => readValue(value, event)),
    });
    return event;
  } catch {
    return undefined;
  }
}
