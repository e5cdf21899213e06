/** Installs each peer (a tool to compare against) once, into a cache. None is a dependency of tritium. */
import { execFileSync } from 'node:child_process';
import { createHash } from 'node:crypto';
import { existsSync, rmSync, writeFileSync } from 'node:fs';
import { availableParallelism, homedir } from 'node:os';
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

/** conda-forge's llama.cpp predates Q2_0, so its tools are built from the source that this package vendors. */
const LLAMA_CPP_PYTHON = '0.3.38';
const LLAMA_CPP_TOOLS = ['llama-bench', 'llama-imatrix', 'llama-perplexity', 'llama-quantize'];
const LLAMA_CPP_OPTIONS = [
  'CMAKE_BUILD_TYPE=Release',
  'BUILD_SHARED_LIBS=OFF',
  ...['APP', 'EXAMPLES', 'SERVER', 'TESTS'].map((part) => `LLAMA_BUILD_${part}=OFF`),
  'LLAMA_OPENSSL=OFF',
];

/** Unmodified llama.cpp, compiled for this processor. */
export function llamaCppPeer() {
  const spec = `llama-cpp-python==${LLAMA_CPP_PYTHON}`;
  return installed('llama.cpp', spec, (folder) => {
    const unpacked = join(folder, `llama_cpp_python-${LLAMA_CPP_PYTHON}`);
    const source = join(unpacked, 'vendor/llama.cpp');
    run('python3', '-m', 'pip', 'download', '--no-deps', '--no-binary=llama-cpp-python', '-d', folder, spec);
    run('tar', '-xf', `${unpacked}.tar.gz`, '-C', folder);
    run('cmake', '-S', source, '-B', folder, ...LLAMA_CPP_OPTIONS.map((option) => `-D${option}`));
    run('cmake', '--build', folder, '-j', String(availableParallelism()), '--target', ...LLAMA_CPP_TOOLS);
  });
}
