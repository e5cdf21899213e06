import { statSync } from 'node:fs';
import { launchChromium, openReport } from '../../test/support/browser.js';
import { measurement, megabytes, milliseconds, seconds } from '../support/measurements.js';
import { noisyLossPlan } from '../support/large-ledger.js';
import { median, metered, tritium } from '../support/timing.js';

const ROUNDS = 21;

/** Runs in the page: the time to go through every point and paint the chart again. */
async function redrawMs(frame) {
  const started = performance.now();
  frame.dispatchEvent(new Event('dblclick'));
  await Promise.resolve();
  frame.querySelector('canvas').getContext('2d').getImageData(0, 0, 1, 1);
  return performance.now() - started;
}

async function inChromium(bench, path) {
  const browser = await launchChromium();
  bench.teardown(() => browser.close());
  const { page } = await openReport(browser, path);
  const openedMs = await page.evaluate('performance.now()');
  const times = [];
  while (times.length < ROUNDS) times.push(await page.locator('#metrics .plot').evaluate(redrawMs));
  return [
    measurement({ work: 'Opening it in Chromium', ours: seconds(openedMs / 1000) }),
    measurement({
      work: 'Drawing all its points again',
      ours: milliseconds(median(times)),
      target: { under: 50 },
    }),
  ];
}

async function report(bench) {
  const [box, steps] = [bench.sandbox(), bench.small ? 100_000 : 1_000_000];
  await box.json('run', box.write('plan.json', noisyLossPlan(steps)));
  const measureCost = async (work, command) => {
    const { seconds: time, cpuSeconds, peakBytes } = await metered(box, command);
    return [
      measurement({ work, ours: seconds(time), cpuSeconds }),
      measurement({ work: 'Its peak memory', ours: megabytes(peakBytes) }),
    ];
  };
  return [
    ...(await measureCost(`\`metrics\` of ${steps.toLocaleString('en-US')} steps`, [
      'sh',
      '-c',
      '"$@" > metrics.csv',
      'sh',
      ...tritium('metrics', '.'),
    ])),
    ...(await measureCost('`report` of the same, with its `verify`', tritium('report', '.'))),
    measurement({ work: 'The page', ours: megabytes(statSync(box.path('report.html')).size) }),
    ...(await inChromium(bench, box.path('report.html'))),
  ];
}

export const rows = [
  {
    name: 'report',
    about: 'a million steps as CSV, as a page, and in Chromium',
    long: true,
    measure: report,
  },
];
