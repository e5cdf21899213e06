/** How the daemon starts a guard, as /proc shows it from inside the child. */
import { closeSync, existsSync, openSync } from 'node:fs';
import test from 'ava';
import { startDetached } from '../../dist/platform/children.js';
import { Sandbox, until } from '../support/sandbox.js';

function opened(t, path) {
  const fd = openSync(path, 'a');
  t.teardown(() => closeSync(fd));
  return fd;
}

/** A child keeps no event loop alive, so this polls. */
async function run(t, box, argv, surroundings) {
  let ended = false;
  const output = opened(t, box.path('output'));
  const usual = { folder: box.work, environment: {}, output, inherited: [] };
  await Promise.all([
    startDetached(argv, { ...usual, ...surroundings }).finally(() => (ended = true)),
    until(() => ended),
  ]);
  return box.lines('output');
}

test('a child leads a session in its folder, with its descriptors in order and no other of ours', async (t) => {
  const box = new Sandbox(t);
  const [second, first] = ['second', 'first', 'private'].map((name) => opened(t, box.path(name)));
  const script = 'cd /proc/$$; echo $$; cut -d" " -f6 stat; echo $OLDPWD; readlink fd/[0-4] fd/*; exit';

  const [pid, session, ...links] = await run(t, box, ['/bin/sh', '-c', script], {
    inherited: [first, second],
  });

  t.is(session, pid);
  const files = ['output', 'output', 'first', 'second'].map((name) => box.path(name));
  t.deepEqual(links.slice(0, 6), [box.work, '/dev/null', ...files]);
  t.false(links.includes(box.path('private')));
});

test('a child has only the given environment, and no signal blocked or ignored', async (t) => {
  const box = new Sandbox(t);

  await run(t, box, ['/usr/bin/env'], { environment: { NAME: 'größe = 1', EMPTY: '' } });
  const lines = await run(t, box, ['/bin/grep', '-E', '^Sig(Blk|Ign)', '/proc/self/status']);

  // Node itself ignores SIGPIPE.
  const none = '0'.repeat(16);
  t.deepEqual(lines, ['NAME=größe = 1', 'EMPTY=', `SigBlk:\t${none}`, `SigIgn:\t${none}`]);
});

test('children that end together are each announced, and reaped', async (t) => {
  const box = new Sandbox(t);

  await Promise.all(Array.from({ length: 40 }, () => run(t, box, ['/bin/sh', '-c', 'echo /proc/$$'])));

  t.is(box.lines('output').length, 40);
  t.deepEqual(box.lines('output').filter(existsSync), []);
});

test('a missing program or folder is a rejection with the cause', async (t) => {
  const box = new Sandbox(t);
  const cause = { message: /^spawn: No such file/ };

  await t.throwsAsync(run(t, box, [box.path('absent')]), cause);
  await t.throwsAsync(run(t, box, ['/bin/true'], { folder: box.path('absent') }), cause);
});
