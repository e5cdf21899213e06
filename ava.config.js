// The suites under test/slow take long or need more than Node and a compiler, so .ci/run runs them: see its header.
const slow = process.env.TRITIUM_SUITE === 'slow';
const isLongest = (path) =>
  Number(/(experiment.experiment|systemd.vm|test.daemon.crashes)\.test\.js$/.test(path));

export default {
  files: slow ? ['test/slow/**/*.test.js'] : ['test/**/*.test.js', '!test/slow/**'],
  timeout: slow ? '10m' : '3m',
  workerThreads: false,
  concurrency: slow ? 2 : 4,
  // The longest go first, so that the others run beside them.
  sortTestFiles: (left, right) => isLongest(right) - isLongest(left) || left.localeCompare(right),
};
