// The suites under test/slow need more than Node and a compiler, so .ci/run runs them: see its header.
const slow = process.env.TRITIUM_SUITE === 'slow';

export default {
  files: slow ? ['test/slow/**/*.test.js'] : ['test/**/*.test.js', '!test/slow/**'],
  timeout: slow ? '10m' : '3m',
  workerThreads: false,
  concurrency: slow ? 1 : 4,
};
