// The guard's mounts, with no daemon. It needs user namespaces, and util-linux's unshare and prlimit.
import { mkdirSync } from 'node:fs';
import test from 'ava';
import { writeSandbox } from '../../../dist/executors/guard.js';
import { guard, shell } from '../../support/guard.js';
import { waitFor } from '../../support/plans.js';
import { Sandbox } from '../../support/sandbox.js';

function sandboxed(box, { hidden = [], exposed = [], mounts = [] }, script, options) {
  const absolute = (name) => box.path(name);
  mkdirSync(box.path('launch'));
  writeSandbox(
    { folder: box.path('launch') },
    {
      hidden: hidden.map(absolute),
      exposed: exposed.map(absolute),
      mounts: mounts.map(([source, target]) => ({ source: absolute(source), target: absolute(target) })),
    },
  );
  const flags = ['--isolation', 'namespaces', '--sandbox', 'launch/sandbox', ...shell('--run', script)];
  return guard(box, flags, options);
}

test('thousands of paths are hidden and mounted with 32 descriptors', async (t) => {
  const box = new Sandbox(t);
  const numbers = Array.from({ length: 1500 }, (_, index) => index);
  for (const number of numbers) {
    box.write(`secret/${number}`, 'secret\n');
    box.write(`src/${number}`, `${number}\n`);
    box.write(`private/copy/${number}`, '');
  }
  const sandbox = {
    hidden: ['private', 'missing', ...numbers.map((number) => `secret/${number}`)],
    // Each source but the first is covered by the time that it is mounted.
    mounts: [['private/copy', 'src'], ...numbers.map((number) => [`src/${number}`, `src/${number}`])],
  };

  const under = ['prlimit', '--nofile=32'];
  const { done } = sandboxed(box, sandbox, 'cat src/* secret/* 2> /dev/null', { under });

  t.deepEqual((await done).stdout.split('\n').slice(0, -1).sort(), numbers.map(String).sort());
});

test('a mount cannot uncover a hidden path, and a launch whose mount fails runs nothing', async (t) => {
  const [box, broken] = [new Sandbox(t), new Sandbox(t)];
  for (const name of ['data/test', 'copy/test', 'copy/train']) box.write(name, `${name}\n`);
  broken.write('copy/file', '');

  const shown = sandboxed(box, { hidden: ['data/test'], mounts: [['copy', 'data']] }, 'cat data/*');
  const failed = sandboxed(broken, { mounts: [['copy', 'missing']] }, 'touch ran');

  t.is((await shown.done).stdout, 'copy/train\n');
  t.like(await failed.record(), { cause: 'exit', code: 125 });
  t.regex(failed.output.stderr, /cannot isolate this launch \(mount on .*missing: No such file/);
  t.false(broken.exists('ran'));
});

test('a file system that is mounted later, as by autofs, shows in the sandbox', async (t) => {
  const box = new Sandbox(t);
  mkdirSync(box.path('late'));
  const mountLater = `mount --make-rshared /; "$@" & ${waitFor('started')}; mount -t tmpfs late late; echo late > late/file; touch mounted; wait`;

  const under = ['unshare', '-Urm', 'sh', '-c', mountLater, 'sh'];
  const { done } = sandboxed(box, {}, `touch started; ${waitFor('mounted')}; cat late/file`, { under });

  t.is((await done).stdout, 'late\n');
});
