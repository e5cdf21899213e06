// The suites under test/slow take long or need more than Node and a compiler, so .ci/run runs them: see its header.
const slow = process.env.TRITIUM_SUITE === 'slow';
/** These start first: the longest, and those that mostly wait, which leave their core to the longest. */
const FIRST = [
  'slow/systemd/vm',
  'slow/recipes/experiment/experiment',
  'slow/executors/slurm-endings',
  'slow/executors/slurm',
  'slow/reliability/crash-points',
  'test/daemon/budget',
  'test/daemon/crashes',
];

function rank(path) {
  const index = FIRST.findIndex((name) => path.endsWith(`/${name}.test.js`));
  return index === -1 ? FIRST.length : index;
}

export default {
  files: slow ? ['test/slow/**/*.test.js'] : ['test/**/*.test.js', '!test/slow/**'],
  timeout: slow ? '10m' : '3m',
  workerThreads: false,
  // More files than CI's two cores, since tests spend much of their time waiting.
  concurrency: slow ? 3 : 4,
  sortTestFiles: (left, right) => rank(left) - rank(right) || left.localeCompare(right),
};
