import { execFileSync } from 'node:child_process';
import { join } from 'node:path';
import { Sandbox } from './sandbox.js';

/** A sandbox with the run of scripts/store-paused.js, which a tritium without `shell` and `secrets` left paused. */
export function pausedEarlier(t) {
  const box = new Sandbox(t);
  const archive = join(import.meta.dirname, '../stored-formats/paused/v1.tar.gz');
  execFileSync('tar', ['-xzf', archive, '-C', box.root]);
  return box;
}
