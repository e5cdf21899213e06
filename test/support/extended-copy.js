import { cpSync, mkdirSync, mkdtempSync, readFileSync, rmSync, symlinkSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { basename, join } from 'node:path';

const ROOT = join(import.meta.dirname, '../..');

/**
 * Copies the built package, adds `folder` to `dist/PART/`, and adds `name` from the folder's file `entry` to
 * the list in `dist/PART/index.js`. Nothing else changes. Returns the copy's `tritium`, for a `Sandbox`.
 */
export function extendedCopy(t, { part, folder, entry, name }) {
  const copy = mkdtempSync(join(tmpdir(), 'tritium-extended-'));
  t.teardown(() => rmSync(copy, { recursive: true, force: true }));
  mkdirSync(join(copy, 'dist'));
  for (const path of ['bin', 'dist', 'package.json'])
    cpSync(join(ROOT, path), join(copy, path), {
      recursive: true,
      filter: (file) => !file.endsWith('.d.ts'),
    });
  for (const path of ['build', 'migrations', 'node_modules', 'python', 'web'])
    symlinkSync(join(ROOT, path), join(copy, path));
  cpSync(folder, join(copy, 'dist', part, basename(folder)), { recursive: true });

  const index = join(copy, 'dist', part, 'index.js');
  const [before, list, after] = readFileSync(index, 'utf8').split(
    new RegExp(`(const ${part.toUpperCase()} = \\[)`),
  );
  if (!list) throw new Error(`${index} has no list named ${part.toUpperCase()}`);
  writeFileSync(
    index,
    `import { ${name} } from './${basename(folder)}/${entry}';\n${before}${list}${name}, ${after}`,
  );
  return join(copy, 'bin/tritium.js');
}
