import test from 'ava';
import { copiesOf } from '../../dist/store/kept-copies.js';

const SIZES = { code: 10, edited: 11, weights: 1000, data: 2000 };
const MANIFESTS = { first: ['code', 'weights', 'data'], second: ['edited', 'weights'] };

function digests(manifests, copies) {
  const blob = (name) => ({
    files: MANIFESTS[name].map((digest) => ({ path: digest, digest, bytes: SIZES[digest] })),
    uncopied: [],
  });
  const { kept, pruned } = copiesOf({ manifests, pruned: { copies } }, blob);
  return [[...kept.keys()].sort(), [...pruned.keys()].sort()];
}

test('a pruning takes the copies of at least its size, and a later manifest brings its own back', (t) => {
  const large = [{ manifests: 1, minBytes: 1000 }];

  t.deepEqual(digests(['first', 'second'], []), [['code', 'data', 'edited', 'weights'], []]);
  t.deepEqual(digests(['first'], large), [['code'], ['data', 'weights']]);
  t.deepEqual(digests(['first', 'second'], large), [['code', 'edited', 'weights'], ['data']]);
});
