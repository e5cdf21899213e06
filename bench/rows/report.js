import { statSync } from 'node:fs';
import { launchChromium, openReport } from '../../test/support/browser.js';
import { figure, megabytes, milliseconds, seconds } from '../support/figures.js';
import { median, metered, tritium } from '../support/timing.js';

const ROUNDS = 21;

/** One noisy loss, which compresses no better than a real one. */
function planOf(steps) {
  const line = String.raw`{\"type\":\"metric\",\"step\":%d,\"loss\":%.17g}\n`;
  const program = `BEGIN { for (n = 1; n <= ${steps}; n++) printf "${line}", n, 1 + 40 / sqrt(n + 200) + rand() / 5 }`;
  return { stages: { train: { run: `awk '${program}' >> "$TRITIUM_EVENTS"` } } };
}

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
    figure({ work: 'Opening it in Chromium', ours: seconds(openedMs / 1000) }),
    figure({ work: 'Drawing all its points again', ours: milliseconds(median(times)), reach: { under: 50 } }),
  ];
}

async function report(bench) {
  const [box, steps] = [bench.sandbox(), bench.small ? 100_000 : 1_000_000];
  await box.json('run', box.write('plan.json', planOf(steps)));
  const costOf = async (work, command) => {
    const { seconds: time, cpuSeconds, peakBytes } = await metered(box, command);
    return [
      figure({ work, ours: seconds(time), cpuSeconds }),
      figure({ work: 'Its peak memory', ours: megabytes(peakBytes) }),
    ];
  };
  return [
    ...(await costOf(`\`metrics\` of ${steps.toLocaleString('en-US')} steps`, [
      'sh',
      '-c',
      '"$@" > metrics.csv',
      'sh',
      ...tritium('metrics', '.'),
    ])),
    ...(await costOf('`report` of the same, with its `verify`', tritium('report', '.'))),
    figure({ work: 'The page', ours: megabytes(statSync(box.path('report.html')).size) }),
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
