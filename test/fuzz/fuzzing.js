/** What the property tests share. scripts/fuzz.js runs the same properties for longer, from a new seed. */
import fc from 'fast-check';
import { expectedFailure } from '../../dist/errors.js';

const SECONDS = Number(process.env.TRITIUM_FUZZ_SECONDS ?? 0);
const SEED = Number(process.env.TRITIUM_FUZZ_SEED ?? 1);
const MAX_RESIDENT_KIB = 800 << 10;

/** Fails with the seed and the smallest input that breaks `predicate`, or if any input made the process swell. */
export async function holds(t, runs, arbitraries, predicate) {
  const extent = SECONDS > 0 ? { numRuns: 1e9, interruptAfterTimeLimit: SECONDS * 1000 } : { numRuns: runs };
  const property = fc.asyncProperty(...arbitraries, async (...values) => void (await predicate(...values)));
  const outcome = await fc.check(property, { seed: SEED, includeErrorInReport: true, ...extent });
  t.false(outcome.failed, outcome.failed ? fc.defaultReportMessage(outcome) : undefined);
  t.true(process.resourceUsage().maxRSS < MAX_RESIDENT_KIB, 'an input took too much memory');
  if (SECONDS > 0) t.log(`${outcome.numRuns} inputs`);
}

/** What `read` gives, or undefined if it refuses with one of our own errors. Any other error is a defect. */
export async function unlessRefused(read, isRefusal = expectedFailure) {
  try {
    return await read();
  } catch (error) {
    if (isRefusal(error)) return undefined;
    throw error;
  }
}

/** fast-check favours small numbers, and damage should fall anywhere. */
export const place = fc.noBias(fc.nat());

const EDGES = [
  0n,
  1n,
  255n,
  2n ** 16n,
  2n ** 24n,
  2n ** 31n,
  2n ** 32n - 1n,
  2n ** 53n,
  2n ** 63n,
  2n ** 64n - 1n,
];
const NUMERALS = [
  ...EDGES.map(String),
  '-1',
  '-0',
  '0.5',
  '1e3',
  '1e400',
  '16000000',
  'NaN',
  'null',
  '""',
  '[]',
];
const MARKS = [...'"\\{}[],:\n\r\0&*#-', '\ufeff', '\\u0000', '\\ud800', '{{', '['.repeat(20_000)];

const spliced = (bytes, start, end, middle) =>
  Buffer.concat([bytes.subarray(0, start), Buffer.from(middle), bytes.subarray(end)]);

const EDITS = {
  flip: (bytes, at, pick) => spliced(bytes, at, at + 1, [bytes[at] ^ (1 << (pick % 8))]),
  set: (bytes, at, pick) => spliced(bytes, at, at + 1, [pick % 256]),
  cut: (bytes, at) => bytes.subarray(0, at),
  drop: (bytes, at, pick) => spliced(bytes, at, at + 1 + (pick % 40), []),
  repeat: (bytes, at, pick) => spliced(bytes, at, at, bytes.subarray(at, at + 1 + (pick % 200))),
  mark: (bytes, at, pick) => spliced(bytes, at, at, MARKS[pick % MARKS.length]),
  length(bytes, at, pick) {
    const field = new Uint8Array(BigUint64Array.of(EDGES[pick % EDGES.length]).buffer, 0, pick & 16 ? 4 : 8);
    return spliced(bytes, at, at + field.length, field);
  },
  numeral(bytes, at, pick) {
    const found = /\d+/.exec(bytes.toString('latin1', at));
    if (!found) return bytes;
    return spliced(
      bytes,
      at + found.index,
      at + found.index + found[0].length,
      NUMERALS[pick % NUMERALS.length],
    );
  },
};

export const damage = fc.array(fc.tuple(fc.constantFrom(...Object.keys(EDITS)), place, place), {
  minLength: 1,
  maxLength: 3,
});

/** The edits fall in the first `reach` bytes. */
export function damaged(original, edits, reach = Infinity) {
  return edits.reduce(
    (bytes, [edit, at, pick]) => EDITS[edit](bytes, at % (Math.min(bytes.length, reach) || 1), pick),
    Buffer.from(original),
  );
}

/** None of the strings is a command, or a path that exists. */
export const ODD_VALUES = [
  ...[undefined, null, true, 0, 1, 2, -1, 0.5, 2 ** 31, 2 ** 32, 2 ** 53 - 1, 1e300, [], {}, [null], [[]]],
  ...['', 'odd-one', 'constructor', '__proto__', 'a\0b', '\ud800', '\x1b\x9b', '{{', 'x'.repeat(70_000)],
];

export const changes = (values = ODD_VALUES) =>
  fc.array(fc.tuple(place, fc.noBias(fc.constantFrom(...values))), { minLength: 1, maxLength: 2 });

const isContainer = (value) => Array.isArray(value) || value?.constructor === Object;

function pathsIn(value) {
  if (!isContainer(value)) return [];
  return Object.entries(value).flatMap(([key, member]) => [
    [key],
    ...pathsIn(member).map((path) => [key, ...path]),
  ]);
}

function replaced(value, [key, ...rest], other) {
  if (key === undefined) return other;
  return Object.assign(Array.isArray(value) ? [...value] : { ...value }, {
    [key]: replaced(value[key], rest, other),
  });
}

/** A copy in which members at any depth are replaced. Damage to bytes seldom gets past the syntax; this does. */
export function changed(original, picks) {
  return picks.reduce((value, [at, other]) => {
    const paths = pathsIn(value);
    return paths.length === 0 ? value : replaced(value, paths[at % paths.length], other);
  }, original);
}
