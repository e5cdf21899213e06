import test from 'ava';
import { pointedAt, withoutLogPointer } from '../../dist/projections/run/log-pointer.js';

/** Ledgers hold these as they were written, so they are spelt out. */
const STORED = [
  ["stage a[1] failed; see `tritium logs 3f9c 'a[1]'`", 'a[1]', 'stage a[1] failed'],
  ['service my-gym died; see `tritium logs 3f9c my-gym`', 'my-gym', 'service my-gym died'],
  [
    'service gym was not ready; see `tritium logs 3f9c gym`, or raise its `timeout`',
    'gym',
    'service gym was not ready; raise its `timeout`',
  ],
  ['the disk is full; free space', undefined, 'the disk is full; free space'],
];

for (const [message, blamed, rest] of STORED) {
  test(`the pointer to a log is read out of: ${message}`, (t) => {
    t.deepEqual([pointedAt(message), withoutLogPointer(message)], [blamed, rest]);
  });
}
