import { execFileSync } from 'node:child_process';
import { join } from 'node:path';

export const script = (name) => join(import.meta.dirname, 'scripts', name);

export function python(name, args = [], cwd = undefined) {
  return execFileSync('python3', [script(name), ...args], { cwd, encoding: 'utf8', stdio: 'pipe' });
}

/** Returns what `tritium metrics` gives of a stage, as `{name: [[step, value]]}`. */
export async function curvesOf(box, stage, run = '.') {
  const curves = {};
  for (const { step, values } of (await box.json('metrics', run, stage)).metrics) {
    for (const [name, value] of Object.entries(values)) (curves[name] ??= []).push([step, value]);
  }
  return curves;
}
