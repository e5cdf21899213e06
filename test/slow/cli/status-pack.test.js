import { cpSync, readFileSync, symlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath, pathToFileURL } from 'node:url';
import test from 'ava';
import { Sandbox } from '../../support/sandbox.js';

const ROOT = fileURLToPath(new URL('../../../', import.meta.url));

test('status and runs say the same from the pack as from their modules, and a pack of other files is not used', async (t) => {
  const box = new Sandbox(t);
  const copy = join(box.root, 'a copy');
  const filter = (path) => !/\.(pack|d\.ts)$/.test(path);
  for (const name of ['bin', 'dist', 'package.json', 'scripts/status/pack.js'])
    cpSync(join(ROOT, name), join(copy, name), { recursive: true, filter });
  for (const name of ['node_modules', 'build', 'migrations']) symlinkSync(join(ROOT, name), join(copy, name));
  box.write('train.sh', 'echo naïve; exit 1\n');
  box.write('plan.yaml', { name: 'größe', stages: { a: { run: 'sh train.sh', inputs: ['train.sh'] } } });
  await box.tritium('run', 'plan.yaml');
  box.write('train.sh', 'true\n');
  const node = (script, ...args) => box.spawn(process.execPath, [join(copy, script), ...args]).done;
  const forms = [[], ['.', '--json'], ['--at', '3'], ['nothing'], ['--nothing']];
  const commands = [...forms.map((args) => ['status', ...args]), ['runs', '*', '--csv', '--since', '1d']];
  const answers = () => Promise.all(commands.map((args) => node('bin/tritium.js', ...args)));
  const { openPack } = await import(pathToFileURL(join(copy, 'bin/pack.js')));
  const unpacked = await answers();
  t.deepEqual(
    unpacked.map(({ status }) => status),
    [0, 0, 0, 2, 2, 0],
  );
  t.regex(unpacked[0].stdout, /moved on at train.sh[^]*naïve/);
  t.is(openPack(), undefined);

  t.like(await node('scripts/status/pack.js'), { status: 0 });

  t.is(typeof openPack(), 'function');
  t.deepEqual(await answers(), unpacked);
  const view = join(copy, 'dist/views/status.js');
  writeFileSync(view, readFileSync(view, 'utf8').replace("'budget'", "'BUDGET'"));
  t.regex((await node('bin/tritium.js', 'status')).stdout, /BUDGET/);
});
