import test from 'ava';
import { blamedName, briefMessage, failureWithLog } from '../../dist/projections/run/log-pointer.js';

/** Ledgers hold these as they were written, so they are spelt out. */
const STORED = [
  ["stage a[1] failed; see `tritium logs 3f9c 'a[1]'`", 'a[1]', 'stage a[1] failed'],
  ['service my-gym died; see `tritium logs 3f9c my-gym`', 'my-gym', 'service my-gym died'],
  [
    'service gym was not ready; see `tritium logs 3f9c gym`, or raise its `timeout`',
    'gym',
    'service gym was not ready; raise its `timeout`',
  ],
  ['time is up; raise `budget`, then run `tritium amend 3f9c --reason TEXT`', undefined, 'time is up'],
  ['the disk is full; free space', undefined, 'the disk is full; free space'],
];

for (const [message, blamed, rest] of STORED) {
  test(`the pointer to a log is read out of: ${message}`, (t) => {
    t.deepEqual([blamedName({ message }), briefMessage({ message })], [blamed, rest]);
  });
}

test('a new failure is read by its fields, whatever its message says', (t) => {
  const failure = failureWithLog('3f9c', { name: 'gym', role: 'service' }, 'it was not ready', 'wait');
  const reworded = { ...failure, message: STORED[0][0] };

  t.is(failure.message, 'it was not ready; see `tritium logs 3f9c gym`, or wait');
  t.deepEqual([blamedName(reworded), briefMessage(reworded)], ['gym', 'it was not ready; wait']);
});
