import { execFile } from 'node:child_process';
import { fileURLToPath } from 'node:url';

/** Runs one of scripts/ to its end. */
export function script(name, ...args) {
  const path = fileURLToPath(new URL(`../../scripts/${name}.js`, import.meta.url));
  return new Promise((resolve) =>
    execFile(process.execPath, [path, ...args], (error, stdout, stderr) =>
      resolve({ status: error ? (error.code ?? error.signal) : 0, stdout, stderr }),
    ),
  );
}
