import test from 'ava';
import fc from 'fast-check';
import { PageTree } from '../../dist/ledger/archive/page-tree.js';
import { DamagedArchive } from '../../dist/projections/table/run-table.js';
import { hashOf } from '../audit/forgery.js';

/** A tree whose pages are in a map, and are deleted as soon as it has done with them. */
function treeInMemory() {
  const pages = new Map();
  let rows = 0;
  const read = (row) => (pages.has(row) ? Buffer.from(pages.get(row)) : undefined);
  const tree = new PageTree(null, read);
  const write = (text) => (pages.set(++rows, text), rows);
  const change = (changes) =>
    (tree.root = tree.changed(changes, { write, retire: (row) => pages.delete(row) }));
  return { tree, pages, write, change, reopen: (root = tree.root) => new PageTree(root, read) };
}

// Long keys and values make a tree of several levels from few entries.
const key = fc
  .tuple(
    fc.string({ unit: fc.constantFrom('a', 'b', 'é', '\uffff'), minLength: 1, maxLength: 4 }),
    fc.boolean(),
  )
  .map(([text, isLong]) => text + (isLong ? '.'.repeat(2500) : ''));
const value = fc.option(
  fc.constantFrom(0, 1, 2000, 7000).map((length) => 'v'.repeat(length)),
  { nil: undefined, freq: 3 },
);

test('a tree holds what a map would after any changes, in order, and leaves no page behind', (t) => {
  const batches = fc.array(fc.array(fc.tuple(key, value), { maxLength: 40, size: 'max' }), { maxLength: 6 });
  fc.assert(
    fc.property(batches, (all) => {
      const { change, reopen, pages } = treeInMemory();
      const model = new Map();
      for (const batch of all) {
        change(new Map(batch));
        for (const [key, value] of batch) value === undefined ? model.delete(key) : model.set(key, value);
        const tree = reopen();
        const sorted = [...model].sort(([left], [right]) => (left < right ? -1 : 1));
        t.deepEqual([...tree.checkedEntries()], sorted);
        for (const [key] of batch) t.is(tree.get(key), model.get(key));
        for (const prefix of ['a', 'bé', 'a\uffff', 'c']) {
          const expected = sorted.filter(([key]) => key.startsWith(prefix));
          t.deepEqual([...tree.scan(prefix, false)], expected);
          t.deepEqual([...tree.scan(prefix, true)], expected.toReversed());
        }
      }
      change([...model.keys()].map((key) => [key, undefined]));
      t.is(pages.size, 0);
    }),
    { numRuns: 20 },
  );
});

test('no page can be changed or removed unnoticed, and no entry hidden from a search', (t) => {
  const { change, reopen, pages, write } = treeInMemory();
  change(Array.from({ length: 20 }, (_, at) => [`key ${at} ${'.'.repeat(2000)}`, 'true']));
  t.true(pages.size > 10);

  for (const [row, text] of [...pages]) {
    pages.set(row, text.slice(0, text.lastIndexOf('\n')));
    t.throws(() => [...reopen().scan('key', false)], { instanceOf: DamagedArchive, message: /altered/ });
    pages.delete(row);
    t.throws(() => [...reopen().scan('key', true)], { instanceOf: DamagedArchive, message: /missing/ });
    pages.set(row, text);
  }

  const address = (text) => `${write(text)} ${hashOf(text)}`;
  const misleading = reopen(
    address(`branch\na\t${address('leaf\na\t1')}\nc\t${address('leaf\nb\t2\nc\t3')}`),
  );
  t.throws(() => [...misleading.checkedEntries()], { message: /not where its keys belong/ });
  t.throws(() => [...reopen(address('leaf\nb\t2\na\t1')).checkedEntries()], { message: /out of order/ });
});
