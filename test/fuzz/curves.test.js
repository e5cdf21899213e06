import test from 'ava';
import fc from 'fast-check';
import { initialState, LogParser } from '../../dist/curves/log/parser.js';
import { decodeEvent } from '../../dist/curves/tensorboard/event.js';
import { metricDrafts } from '../../dist/curves/values.js';
import { canonicalJson } from '../../dist/events/canonical.js';
import { EVENT_DATA } from '../../dist/events/vocabulary.js';
import { MAX_BODY_BYTES } from '../../dist/proofs/chain.js';
import { holds } from './fuzzing.js';

const count = fc.constantFrom('0', '1', '2', '3', '1.5k', '999999999', '999999999999999', '9'.repeat(400));
const word = fc.oneof(
  fc.constantFrom('', 'loss', 'Validation', '__proto__', '語'.repeat(50)),
  fc.string({ unit: 'binary' }),
);
const value = fc.oneof(count, fc.constantFrom('nan', '-inf', '-0', '1e999', '.5'), word);
const pairs = fc.array(fc.tuple(word, value), { maxLength: 20 });
const line = fc
  .tuple(word, fc.array(count, { minLength: 5, maxLength: 5 }), pairs, fc.nat(3))
  .chain(([text, [epoch, epochs, done, total, seconds], values, depth]) => {
    const postfix = values.map((pair) => `, ${pair.join('=')}`).join('');
    const bar = ` 5%|#| ${done}/${total} [${seconds}:00<00:01, 1.0it/s${postfix}]${'\x1b[A'.repeat(depth)}`;
    return fc.constantFrom(
      `\r${text}:${bar}`,
      `\r${bar}`,
      `\rEpoch ${epoch}/${epochs}:${bar}`,
      `\nepoch ${epoch} step ${done}/${total} loss=1${postfix}\n`,
      `\n{'epoch': 1, 'loss': 1${values.map(([name, each]) => `, '${name}': ${each}`).join('')}}\n`,
    );
  });

test('whatever a log holds, it gives only events that the ledger takes', (t) =>
  holds(t, 150, [fc.array(line, { maxLength: 12 })], (lines) => {
    const origin = { stage: 's', launch: 1 };
    const parser = new LogParser(initialState());
    for (const each of [...lines, null]) {
      if (each === null) parser.end();
      else parser.feed(each, String);
      const { points, progress } = parser.take();
      const drafts = [
        ...points.flatMap((point) => metricDrafts({ ...origin, writer: point.writer }, point, String)),
        ...(progress ? [{ type: 'stage.progress', data: { ...origin, ...progress } }] : []),
        { type: 'log.read', data: { ...origin, offset: 1, bars: parser.state } },
      ];
      for (const { type, data } of drafts) {
        EVENT_DATA[type].parse(data);
        if (Buffer.byteLength(canonicalJson(data)) > MAX_BODY_BYTES / 2)
          throw new Error(`${type} is too long`);
      }
    }
  }));

test('any bytes are decoded as an event or refused, without an error', (t) =>
  holds(t, 500, [fc.uint8Array({ max: 70 })], (bytes) =>
    decodeEvent(Buffer.of(0x2a, bytes.length, ...bytes)),
  ));
