/** Runs a command as on a machine that lacks some of the kernel features that isolation uses. */
import { execFileSync } from 'node:child_process';
import { createHash } from 'node:crypto';
import { existsSync, readFileSync, renameSync } from 'node:fs';
import { fileURLToPath } from 'node:url';

const SOURCE = fileURLToPath(new URL('forbid.cc', import.meta.url));

function compiledProgram() {
  const digest = createHash('sha256').update(readFileSync(SOURCE)).digest('hex').slice(0, 12);
  const program = fileURLToPath(new URL(`../../build/forbid-${digest}`, import.meta.url));
  if (!existsSync(program)) {
    // Several test files may compile it at once.
    const partial = `${program}.${process.pid}`;
    execFileSync('c++', ['-std=c++20', '-o', partial, SOURCE]);
    renameSync(partial, program);
  }
  return program;
}

/**
 * The words to put before a command. `features` holds any of 'namespaces' (user and mount), 'landlock' and
 * 'notifications' (seccomp's, to user space).
 */
export function forbidding(features) {
  return features.length === 0 ? [] : [compiledProgram(), features.join(',')];
}
