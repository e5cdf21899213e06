import { mkdtempSync, readFileSync, rmSync, statSync, symlinkSync } from 'node:fs';
import { join } from 'node:path';
import test from 'ava';
import { Sandbox } from '../../support/sandbox.js';

const MODULE = new URL('../../../dist/evidence/recovery-folder.js', import.meta.url);

test('what moves to a recovery/ on another disk is synced there before it is deleted here', async (t) => {
  const box = new Sandbox(t);
  const otherDisk = mkdtempSync('/dev/shm/tritium-test-');
  t.teardown(() => rmSync(otherDisk, { recursive: true }));
  t.not(statSync(otherDisk).dev, statSync(box.work).dev);
  symlinkSync(otherDisk, box.path('recovery'));
  box.write('out/deep/weights', 'kept');
  symlinkSync('nowhere', box.path('out/latest'));
  const move = `import('${MODULE}').then((it) => it.moveToRecovery('.', 'out', 'recovery/out'))`;
  const trace = ['-f', '-y', '-e', 'trace=fsync,unlink,unlinkat', '-o', 'trace'];

  t.like(await box.spawn('strace', [...trace, process.execPath, '-e', move]).done, { status: 0 });

  const [beforeDeleting] = box.read('trace').split(/unlink(at)?\(/);
  const synced = [...beforeDeleting.matchAll(/fsync\(\d+<([^>]*)>/g)].map(([, path]) => path);
  t.deepEqual(
    synced,
    ['out/deep/weights', 'out/deep', 'out', ''].map((path) => join(otherDisk, path)),
  );
  t.is(readFileSync(join(otherDisk, 'out/deep/weights'), 'utf8'), 'kept');
  t.false(box.exists('out'));
});
