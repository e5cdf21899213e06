import { manyRuns } from '../support/many-runs.js';
import { measurement, seconds } from '../support/measurements.js';
import { interleavedMedians, timed, tritium } from '../support/timing.js';

async function listing(bench) {
  const [box, count] = [bench.sandbox(), bench.small ? 200 : 20_000];
  await manyRuns(box, count);
  const { status, ...listings } = await interleavedMedians(3, {
    status: () => timed(box, tritium('status', '0000000000000001')),
    'runs --sort loss --limit 20': () => timed(box, tritium('runs', '--sort', 'loss', '--limit', '20')),
    'runs --csv': () => timed(box, tritium('runs', '--csv')),
  });
  return Object.entries(listings).map(([command, time]) =>
    measurement({
      work: `\`${command}\` of ${count.toLocaleString('en-US')} runs`,
      ours: seconds(time),
      beside: { name: '`status` of one of them', ...seconds(status) },
    }),
  );
}

export const rows = [
  { name: 'runs', about: 'listing 20,000 runs, beside the status of one', long: true, measure: listing },
];
