import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import test from 'ava';
import { allFinite, floatChunks, readFloats } from '../../dist/formats/float-arrays.js';
import { refuses, scratchFolder } from './helpers.js';

/** The values start one byte into the file, as unaligned as a checkpoint's. */
function stored(t, encoding, values) {
  const path = join(scratchFolder(t), 'floats');
  writeFileSync(path, Buffer.concat([Buffer.of(0), Buffer.from(values.buffer)]));
  return { path, offset: 1, encoding, count: values.length };
}

test('f16 and bf16 widen exactly, subnormals and signed zero included', (t) => {
  const f16 = stored(
    t,
    'f16',
    Uint16Array.of(0x3c00, 0xc000, 0x7bff, 0x0001, 0x0400, 0x8000, 0xfc00, 0x7e00),
  );
  const bf16 = stored(t, 'bf16', Uint16Array.of(0x3f80, 0xc049, 0x0001));

  t.deepEqual([...readFloats(f16)], [1, -2, 65504, 2 ** -24, 2 ** -14, -0, -Infinity, NaN]);
  t.deepEqual([...readFloats(bf16)], [1, -3.140625, 2 ** -133]);
});

test('the chunks of a long run join up to the whole', (t) => {
  const values = Float32Array.from({ length: 600_001 }, (_, index) => index);

  const chunks = [...floatChunks(stored(t, 'f32', values))];

  t.true(chunks.length > 1);
  t.true(Buffer.concat(chunks.map(({ buffer }) => Buffer.from(buffer))).equals(Buffer.from(values.buffer)));
});

test('only infinities and NaN count as not finite', (t) => {
  const verdicts = [3.4e38, 1e-45, Infinity, -Infinity, NaN].map((value) =>
    allFinite(Float32Array.of(0, value)),
  );
  t.deepEqual(verdicts, [true, true, false, false, false]);
});

test('a file that ends early is not read as zeros', (t) =>
  refuses(t, () => readFloats({ ...stored(t, 'f32', Float32Array.of(1)), count: 2 }), /shorter/, 'altered'));
