// The guard alone, under Landlock. It needs Linux 5.19, Python, and util-linux's unshare and setpriv.
import { execFileSync } from 'node:child_process';
import { chmodSync, cpSync, readdirSync, renameSync, rmSync, statSync } from 'node:fs';
import { dirname, join } from 'node:path';
import test from 'ava';
import { writeSandbox } from '../../../dist/executors/guard.js';
import { guard, shell, words } from '../../support/guard.js';
import { waitFor } from '../../support/plans.js';
import { Sandbox, until } from '../../support/sandbox.js';

const AS_NOBODY = ['setpriv', '--reuid=nobody', '--regid=nogroup', '--clear-groups'];
const FILES = ['../user/.local/state/tritium/keys/key', 'data/test.txt', 'labels/cat/1', 'launch/start.json'];
const FOLDERS = ['../user/.local/state/tritium', 'labels', 'labels/cat', 'launch'];

/** Makes Landlock look like that of Linux 6.1, which cannot deny truncation. */
const VERSION_2 = `
#define _GNU_SOURCE
#include <dlfcn.h>
long syscall(long number, long a, long b, long c, long d, long e, long f) {
  long (*next)(long, ...) = dlsym(RTLD_NEXT, "syscall");
  return number == 444 && a == 0 ? 2 : next(number, a, b, c, d, e, f);
}`;

/** A project with two holdouts, whose user's home folder has a home in it. */
function project(t) {
  const box = new Sandbox(t, { forbid: ['namespaces'] });
  box.env.HOME = join(box.root, 'user');
  cpSync(new URL('landlock', import.meta.url), box.path('src'), { recursive: true });
  for (const name of [...FILES.slice(0, -1), 'data/train.txt', 'launch/spool']) box.write(name, 'text\n');
  box.write('setup', '#!/bin/sh\necho set up');
  const hidden = [FOLDERS[0], 'data/test.txt', 'labels', 'launch', 'later/test.txt'];
  writeSandbox(
    { folder: box.path('launch') },
    { hidden: hidden.map((name) => box.path(name)), exposed: [box.path('launch/spool')], mounts: [] },
  );
  return box;
}

const isolated = (box, flags, options) =>
  guard(box, ['--isolation', 'landlock', '--sandbox', box.path('launch/sandbox'), ...flags], options);

const python = (script, ...args) => words('--run', ['/usr/bin/python3', '-B', script, ...args]);

const SETTINGS = {
  'as this user': () => ({}),
  'as an ordinary user, with version 2'(box) {
    const library = join(box.root, 'version-2.so');
    execFileSync('cc', ['-shared', '-fPIC', '-xc', '-', '-o', library], { input: VERSION_2 });
    const isRoot = process.getuid() === 0;
    if (isRoot) execFileSync('chown', ['-R', 'nobody:nogroup', box.root]);
    return { under: isRoot ? AS_NOBODY : [], env: { LD_PRELOAD: library } };
  },
};

for (const [setting, prepare] of Object.entries(SETTINGS)) {
  test(`${setting}, a stage uses every other file as it would without isolation`, async (t) => {
    const [plain, box] = [project(t), project(t)];

    const [expected, actual] = await Promise.all([
      guard(plain, python('src/ordinary.py'), prepare(plain)).done,
      isolated(box, python('src/ordinary.py'), prepare(box)).done,
    ]);

    t.is(expected.stderr + actual.stderr, '');
    const results = JSON.parse(expected.stdout);
    t.deepEqual(JSON.parse(actual.stdout), results);
    const failures = Object.values(results).filter((result) => Number.isInteger(result[0]) && result[0] > 0);
    t.deepEqual(failures, [], 'every script ran to its end');
    // Only a launch that lasts until its first sample has a usage file.
    const names = (folder) => readdirSync(folder).filter((name) => name !== 'usage.jsonl');
    for (const folder of ['.', 'launch']) t.deepEqual(names(box.path(folder)), names(plain.path(folder)));
  });

  test(`${setting}, a stage can neither read nor change what is hidden`, async (t) => {
    const box = project(t);
    const paths = [...FILES, ...FOLDERS].map((name) => box.path(name));
    const check = 'echo more >> launch/spool && cat data/train.txt >&2 && ! cat data/test.txt 2>&-';

    const launch = isolated(
      box,
      [...python('src/hidden.py', ...paths), ...shell('--check', check)],
      prepare(box),
    );

    t.like(await launch.done, { stdout: '[]\n', stderr: 'text\n' });
    t.like(await launch.record(), { phase: 'check', code: 0 });
    t.deepEqual(box.lines('launch/spool'), ['text', 'more']);
  });
}

test('without isolation, the same uses succeed', async (t) => {
  const box = project(t);

  const { stdout } = await guard(box, python('src/hidden.py', box.path('data/test.txt'))).done;

  const uses = [
    'read',
    'append',
    'truncate',
    'read by a detour',
    'reopen',
    "read by the guard's root",
    'link',
  ];
  for (const use of uses) t.true(JSON.parse(stdout).includes(`${use} ${box.path('data/test.txt')}`), use);
});

test('a holdout stays hidden when the user replaces, renames or creates it, and new files do not', async (t) => {
  const box = project(t);
  const files = 'data/test.txt data/old.txt renamed/cat/1 later/test.txt later/train.txt data/new.txt';
  const script = `touch ready; ${waitFor('go')}; grep -ls . ${files}; mv later src || mv renamed src`;
  const launch = isolated(box, shell('--run', script));
  await until(() => box.exists('ready'));

  renameSync(box.path('data/test.txt'), box.path('data/old.txt'));
  renameSync(box.path('labels'), box.path('renamed'));
  for (const name of ['data/test.txt', 'data/new.txt', 'later/test.txt', 'later/train.txt', 'go'])
    box.write(name, 'text');

  t.like(await launch.done, { stdout: 'later/train.txt\ndata/new.txt\n' });
  t.like(await launch.record(), { code: 1 });
});

test('a second mount of a holdout is hidden too, and a program beyond an unlistable folder runs', async (t) => {
  const box = project(t);
  box.forbid = [];
  for (const name of ['src/mirror/empty', '../user/shared/bin/empty']) box.write(name, '');
  const tool = box.path('../user/shared/bin/tool');
  cpSync('/bin/cat', tool);
  chmodSync(box.path('../user'), 0o311);
  t.teardown(() => chmodSync(box.path('../user'), 0o755));
  const mount = ['unshare', '-Urm', 'sh', '-c', 'mount --bind data src/mirror && exec "$@"', 'sh'];
  const under = [...mount, 'setpriv', '--bounding-set=-dac_override,-dac_read_search'];
  const env = { PATH: `${dirname(tool)}:${process.env.PATH}` };
  const { ino } = statSync(tool);

  const launch = isolated(box, shell('--run', 'tool src/mirror/*'), { under, env });

  t.like(await launch.done, { stdout: 'text\n', stderr: 'tool: src/mirror/test.txt: Permission denied\n' });
  t.is(statSync(tool).ino, ino, 'no spare took its place');
});

test('spares on another file system serve its new programs, count in no listing, and are cleaned up', async (t) => {
  const box = project(t);
  box.forbid = [];
  box.write('../disk/mounted-over', '');
  writeSandbox(
    { folder: box.path('launch') },
    { hidden: [box.path('../disk/test')], exposed: [], mounts: [] },
  );
  // The first guard is killed, and leaves its spares. The second stage prints the files that it finds there.
  const script = `mount -t tmpfs none ../disk && { "$@"; rm launch/*.json launch/*.tmp; "$@"; echo left:; ls -A ../disk; }`;
  const stage = `cd ../disk; [ -e show ] || { cp /bin/echo show; ./show first; kill -9 $PPID; exit; }
    find . -type f -not -path '*/.tritium/*'; ls -A | wc -l`;

  const { stdout } = await isolated(box, shell('--run', stage), {
    under: ['unshare', '-Urm', 'sh', '-c', script, 'sh'],
  }).done;

  t.is(stdout, 'first\n./show\n2\nleft:\nshow\n');
});

test('a launch whose sandbox cannot be set up runs nothing', async (t) => {
  const [unreadable, forbidden] = [project(t), project(t)];
  rmSync(unreadable.path('launch/sandbox'));
  forbidden.forbid = ['notifications'];

  for (const box of [unreadable, forbidden]) {
    const launch = isolated(box, shell('--run', 'touch ran'));
    t.like(await launch.record(), { code: 125 });
    t.regex(launch.output.stderr, /cannot isolate this launch/);
    t.false(box.exists('ran'));
  }
});
