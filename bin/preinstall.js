// npm runs this before it builds anything, so that a missing tool gets a short message, not node-gyp's trace.
import { spawnSync } from 'child_process';
import { existsSync } from 'fs';
import { nodeProblem } from './node-version.js';

const CPP_20 = '#include <bit>\n#include <span>\nint main() { return std::bit_cast<int>(0.0f); }\n';
const REMEDY = `  Debian, Ubuntu   sudo apt install build-essential python3
  Fedora, RHEL     sudo dnf install gcc-c++ make python3
  without root     conda install -c conda-forge cxx-compiler make python
To use a compiler of another name, set CC and CXX. If you only need to verify bundles, install with --ignore-scripts.`;

/** Runs a command through a shell, as make does, since CXX may include arguments. */
function succeeds(command, input = '') {
  return spawnSync('/bin/sh', ['-c', command], { input }).status === 0;
}

function missingTools({ CXX, MAKE, PYTHON, NODE_GYP_FORCE_PYTHON, npm_config_python }) {
  const compiler = CXX || 'g++';
  const pythons = [NODE_GYP_FORCE_PYTHON, npm_config_python, PYTHON, 'python3', 'python'].filter(Boolean);
  return [
    !succeeds(`${compiler} -std=c++20 -fsyntax-only -x c++ -`, CPP_20) &&
      `a C++20 compiler (${compiler} ${succeeds(`${compiler} --version`) ? 'is too old' : 'was not found'})`,
    !succeeds(`${MAKE || 'make'} --version`) && 'make',
    !pythons.some((python) => spawnSync(python, ['--version']).status === 0) && 'python3',
  ].filter(Boolean);
}

function toolProblem() {
  const missing = missingTools(process.env);
  if (missing.length === 0) return undefined;
  return `building it needs ${missing.join(', ')}; install what is missing, then repeat the command:\n${REMEDY}`;
}

/** npm prepares a git URL by installing its clone. With --global, that inner install has no tsc and races the outer one. */
function cloneProblem() {
  const isBareClone = existsSync('src') && !existsSync('node_modules');
  if (!isBareClone || process.env.npm_config_global !== 'true') return undefined;
  return 'npm cannot build a clone in a global install; for a git URL run `npm pack URL` and install the tarball, and in a clone of your own run `npm ci` first';
}

const problem = nodeProblem(process.versions.node) || cloneProblem() || toolProblem();
if (problem) {
  console.error(`tritium: ${problem}`);
  process.exitCode = 1;
}
