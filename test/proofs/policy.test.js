import { randomBytes } from 'node:crypto';
import test from 'ava';
import { parsePolicy, quorumSize } from '../../dist/proofs/policy.js';
import { signerFromSeed } from '../../dist/proofs/signed-note.js';
import { witnessKey } from '../support/witness-keys.js';

const LOG = signerFromSeed('log.example', randomBytes(32)).verifierKey;
const KEYS = Object.fromEntries(
  ['a', 'b', 'c', 'd', 'e'].map((name) => [name, witnessKey(`${name}.example`)]),
);
const WITNESSES = Object.entries(KEYS).map(([name, key]) => `witness ${name} ${key}`);

function witnessed(lines, sizes) {
  const policy = parsePolicy([...WITNESSES, ...lines].join('\n'), 'policy');
  return quorumSize(policy, ({ name }) => sizes[name] ?? 0);
}

test('a quorum vouches for the largest size that enough of its members have reached', (t) => {
  const nested = ['group ours 2 a b c', 'group theirs any d e', 'group both all ours theirs', 'quorum both'];
  t.is(witnessed(nested, { a: 50, b: 40, c: 30, e: 45 }), 40);
  t.is(witnessed(nested, { a: 50, b: 40, d: 7 }), 7);
  t.is(witnessed(nested, { a: 50, d: 50, e: 50 }), 0);
  t.is(witnessed(['quorum b'], { a: 50, b: 9 }), 9);
  t.is(witnessed(['quorum none'], { a: 50 }), 0);
});

test('comments, tabs and any line ending are read', (t) => {
  const text = `# ours\r\n\tlog ${LOG}\r\n\r\nwitness\ta  ${KEYS.a} https://a.example/v1/ \rquorum a`;

  t.like(parsePolicy(text, 'policy'), {
    logs: [LOG],
    witnesses: [{ name: 'a', url: 'https://a.example/v1' }],
  });
});

const sameKey = witnessKey(
  'other.example',
  Buffer.from(KEYS.a.split('+').slice(2).join('+'), 'base64').subarray(1),
);
const MISTAKES = [
  ['an unknown keyword', 'wittness f', /policy:6: write `log KEY`/],
  ['a member that is not defined', 'group g any a z', /policy:6: there is no witness or group z/],
  ['a member that would count twice', 'group g 2 a a', /policy:6: a would count twice/],
  ['one key under two names', `witness f ${sameKey}`, /policy:6: this key is listed already/],
  ['a threshold that cannot be met', 'group g 3 a b', /policy:6: the threshold must be/],
  ['a threshold of zero', 'group g 0 a b', /policy:6: the threshold must be/],
  ["a log's key for a witness", `witness f ${LOG}`, /policy:6: the key is of type 1, not of type 4/],
  ['a URL with no scheme', `witness f ${witnessKey('f')} f.example`, /policy:6: f.example is not a URL/],
  ['two quorums', 'quorum a\nquorum b', /policy:7: this is a second quorum/],
  ['no quorum', '', /policy: it has no quorum/],
];

for (const [what, line, message] of MISTAKES) {
  test(`a policy with ${what} is refused`, (t) => {
    t.is(t.throws(() => witnessed([line], {}), { message }).kind, 'input');
  });
}
