/** Installs each peer (a tool to compare against) once, into a cache. None is a dependency of tritium. */
import { execFileSync } from 'node:child_process';
import { createHash } from 'node:crypto';
import { existsSync, rmSync, writeFileSync } from 'node:fs';
import { homedir } from 'node:os';
import { join } from 'node:path';

export const CACHE =
  process.env.TRITIUM_BENCH_CACHE ||
  join(process.env.XDG_CACHE_HOME || join(homedir(), '.cache'), 'tritium-bench');

function run(command, ...args) {
  try {
    execFileSync(command, args, { stdio: ['ignore', 2, 2] });
  } catch (cause) {
    const problem = cause.code === 'ENOENT' ? 'is not on the PATH; install it' : 'failed; see its output';
    throw new Error(`${command}, which installs a peer, ${problem}`, { cause });
  }
}

/** Installs the peer if necessary and returns its bin folder. A different `spec` gets a new installation. */
function installed(name, spec, install) {
  const folder = join(CACHE, `${name}-${createHash('sha256').update(spec).digest('hex').slice(0, 8)}`);
  const marker = join(folder, 'installed');
  if (!existsSync(marker)) {
    console.error(`installing ${spec} in ${folder}`);
    rmSync(folder, { recursive: true, force: true });
    install(folder);
    writeFileSync(marker, `${spec}\n`);
  }
  return join(folder, 'bin');
}

/** A virtual environment with these arguments of `pip install`. */
export function pythonPeer(name, requirements) {
  return installed(name, requirements.join(' '), (folder) => {
    run('python3', '-m', 'venv', folder);
    run(join(folder, 'bin/pip'), 'install', '--quiet', '--disable-pip-version-check', ...requirements);
  });
}

export function cratePeer(name, version) {
  return installed(name, `${name}@${version}`, (folder) =>
    run('cargo', 'install', '--quiet', '--locked', '--root', folder, `${name}@${version}`),
  );
}
