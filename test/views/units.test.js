import { readdirSync, readFileSync } from 'node:fs';
import test from 'ava';
import { packagePath } from '../../dist/platform/installation.js';
import { userUnits } from '../../dist/views/units.js';
import { STANDARD_UNITS } from '../../scripts/standard-units.js';
import { Sandbox } from '../support/sandbox.js';

test('deploy/ holds what the renderer gives; scripts/standard-units.js writes it again', (t) => {
  const shipped = readdirSync(packagePath('deploy')).map((name) => [
    name,
    readFileSync(packagePath(`deploy/${name}`), 'utf8'),
  ]);

  t.deepEqual(Object.fromEntries(shipped), STANDARD_UNITS);
});

test('a home too long for a socket, or a folder that no unit can name, is refused', (t) => {
  const settings = { command: ['tritiumd'], folders: ['/work'], home: '/home' };

  t.throws(() => userUnits({ ...settings, home: `/${'h'.repeat(100)}` }), { message: /a shorter home/ });
  t.throws(() => userUnits({ ...settings, folders: ['/a\nUser=root'] }), { message: /cannot name/ });
});

test('an edited unit is replaced only with --force', async (t) => {
  const box = new Sandbox(t);
  const units = (...flags) => box.tritium('units', '--folder', '.', '--output', 'units', ...flags);
  box.write('units/tritiumd.service', 'mine');

  t.is((await units()).status, 2);
  t.deepEqual(readdirSync(box.path('units')), ['tritiumd.service']);
  t.is((await units('--force')).status, 0);
  t.true(box.read('units/tritiumd.service').includes(`--folder ${box.work}\n`));
});
