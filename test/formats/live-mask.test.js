import test from 'ava';
import { LiveMask } from '../../dist/formats/masking.js';
import { terminalFilter } from '../../dist/views/stage-output.js';

const SECRET = 'correct horse] é battery';
const TOKEN = `hf_${'aB3'.repeat(12)}`;
const KEY = `-----BEGIN RSA PRIVATE KEY-----\n${'MIIEowIBAAKCAQEA7x9Zq'.repeat(3)}\n${'Qk2'.repeat(20)}\n-----END RSA PRIVATE KEY-----`;

test('a growing log is masked in the same way wherever its writes are split', (t) => {
  const bytes = Buffer.from(`a ${SECRET} b\r${TOKEN} --password hunter22 x\n${KEY}\nend ${SECRET}`);
  const expected = 'a *** b\r*** --password *** x\n***\n-----END RSA PRIVATE KEY-----\nend ***';
  for (let size = 1; size <= bytes.length; size++) {
    const [mask, shown] = [new LiveMask(), []];
    for (let at = 0; at < bytes.length; at += size)
      shown.push(mask.push(bytes.subarray(at, at + size), [SECRET]));
    t.is(Buffer.concat([...shown, mask.end([SECRET])]).toString(), expected, `in writes of ${size} bytes`);
  }
});

test('a progress bar is shown at once, although its line has not ended', (t) => {
  const mask = new LiveMask();
  for (const text of ['\r 10%|#  | 1/10 [00:00<00:01, 9.9it/s]', '\n\r 0%| [?it/s]\x1b[A', '\nloading...'])
    t.is(mask.push(Buffer.from(text), [SECRET]).toString(), text);
});

test("on a terminal, the cursor may go up only over the stage's own lines", (t) => {
  const filter = terminalFilter({ isTTY: true });
  const accent = Buffer.from('é');

  t.is(filter(Buffer.from('\x1b[Aa\nb\x1b[A\x1b[A\x1b]0;title\x07\x1b[?25l')), 'a\nb\x1b[A?]0;title?');
  t.is(filter(accent.subarray(0, 1)) + filter(accent.subarray(1)), 'é');
});
