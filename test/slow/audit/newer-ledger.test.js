import { execFileSync } from 'node:child_process';
import { readdirSync, readFileSync, statSync } from 'node:fs';
import { join } from 'node:path';
import ava from 'ava';
import { Forger, hashOf } from '../../audit/forgery.js';
import { Sandbox } from '../../support/sandbox.js';

const test = ava.serial;
const COMMANDS = [
  'status',
  'verify',
  'campaign run --config ladder/campaign.json',
  'run plan.yaml',
  'cancel ladder',
  'audit rotate --reason why',
  'audit export --all --output ../bundle',
  'recover --reason why',
];

/** Empty files, such as locks, and SQLite's shared index hold nothing. */
function contentsOf(folder) {
  const paths = readdirSync(folder, { recursive: true }).map((name) => join(folder, name));
  const held = paths.filter(
    (path) => statSync(path).isFile() && statSync(path).size > 0 && !/-shm$|tritiumd\.log$/.test(path),
  );
  return Object.fromEntries(held.map((path) => [path, hashOf(readFileSync(path))]));
}

function appending(forger, change) {
  forger.resign((events) => events.push({ ...events.at(-1), ...change }));
}

for (const [what, change] of Object.entries({
  schema: (forger) => forger.sql('PRAGMA user_version = 999'),
  'version of an event': (forger) => appending(forger, { v: 99 }),
  'type of event': (forger) => appending(forger, { type: 'launch.teleported' }),
})) {
  test(`a ledger with a newer ${what} is refused, and no byte of the home or a run changes`, async (t) => {
    const box = new Sandbox(t);
    execFileSync('tar', [
      '-xzf',
      join(import.meta.dirname, '../../stored-formats/unfinished/v2.tar.gz'),
      '-C',
      box.root,
    ]);
    box.write('plan.yaml', { stages: { a: { run: 'true' } } });
    change(new Forger(box.home));
    const before = contentsOf(box.root);

    for (const command of COMMANDS) {
      const { status, stderr } = await box.tritium(...command.split(' '));

      t.is(status, 6, `${command}: ${stderr}`);
      t.regex(stderr, /upgrade tritium/);
      t.deepEqual(contentsOf(box.root), before, command);
    }
  });
}
