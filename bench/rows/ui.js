import { setTimeout as sleep } from 'node:timers/promises';
import { launchChromium } from '../../test/support/browser.js';
import { until } from '../../test/support/sandbox.js';
import { startUi } from '../../test/support/ui.js';
import { manyRuns } from '../support/many-runs.js';
import { measurement, megabytes, seconds } from '../support/measurements.js';
import { noisyLossPlan } from '../support/large-ledger.js';
import { usageOf } from '../support/timing.js';

const PAGES = 20;
const WITHIN_TWO_SECONDS = { under: 2 };
const [TABLE, CHART] = ['main tbody tr', '#metrics canvas'];

async function newBrowser(bench) {
  const browser = await launchChromium();
  bench.teardown(() => browser.close());
  const context = await browser.newContext({ viewport: { width: 1200, height: 900 } });
  context.setDefaultTimeout(120_000);
  return context;
}

function link({ origin, token }, path) {
  return `${origin}${path}${path.includes('?') ? '&' : '?'}token=${token}`;
}

function serverTime(ui, before = 0) {
  return { name: 'CPU time of `ui`', ...seconds(usageOf(ui.child.pid).cpuSeconds - before) };
}

/** Opens a view in a new tab. The time runs from the request until a frame has been painted with `selector` in it. */
async function opened(browser, ui, path, selector) {
  const page = await browser.newPage();
  const before = usageOf(ui.child.pid).cpuSeconds;
  await page.goto(link(ui, path), { waitUntil: 'commit' });
  await page.waitForFunction((wanted) => globalThis.document.querySelector(wanted), selector);
  const ms = await page.evaluate(
    'new Promise((done) => requestAnimationFrame(() => setTimeout(() => done(performance.now()))))',
  );
  const beside = serverTime(ui, before);
  return { page, figure: { ours: seconds(ms / 1000), beside, target: WITHIN_TWO_SECONDS } };
}

async function started(box, what) {
  const before = performance.now();
  const ui = await startUi(box);
  return [
    ui,
    measurement({
      work: `\`ui\` prints its link, ${what}`,
      ours: seconds((performance.now() - before) / 1000),
      beside: serverTime(ui),
    }),
  ];
}

function peakMemory(ui) {
  return measurement({ work: 'Peak memory of `ui`', ours: megabytes(usageOf(ui.child.pid).peakBytes) });
}

async function table(bench) {
  const [box, count] = [bench.sandbox(), bench.small ? 200 : 20_000];
  await manyRuns(box, count);
  const browser = await newBrowser(bench);
  const [ui, start] = await started(box, `with ${count.toLocaleString('en-US')} runs`);
  const views = {
    'Their table, in Chromium': '/',
    'Sorted by loss': '/?sort=loss',
    'Searched and filtered': '/?q=run-1+loss<2',
  };
  const figures = [];
  for (const [work, path] of Object.entries(views)) {
    const { page, figure } = await opened(browser, ui, path, TABLE);
    figures.push(measurement({ work, ...figure }));
    await page.close();
  }
  return [start, ...figures, peakMemory(ui)];
}

async function curve(bench) {
  const [box, steps] = [bench.sandbox(), bench.small ? 100_000 : 1_000_000];
  const { id } = await box.json('run', box.write('plan.json', noisyLossPlan(steps)));
  const browser = await newBrowser(bench);
  const [ui, start] = await started(box, `with a run of ${steps.toLocaleString('en-US')} steps`);
  const first = await opened(browser, ui, `/runs/${id}`, CHART);
  await first.page.getByText(`Thinned from ${steps.toLocaleString('en-US')} points`).waitFor();
  const exactMs = await first.page.evaluate('performance.now()');
  const beside = serverTime(ui, start.beside.value);
  await first.page.close();
  const again = await opened(browser, ui, `/runs/${id}`, CHART);
  const smoothed = await opened(browser, ui, `/compare?run=${id}&x=time&smoothing=0.99`, CHART);
  return [
    start,
    measurement({
      work: 'Its curve in Chromium, first from a sample',
      ...first.figure,
    }),
    measurement({
      work: 'Until that page has redrawn it from every point',
      ours: seconds(exactMs / 1000),
      beside,
    }),
    measurement({ work: 'Opening it again, from every point', ...again.figure }),
    measurement({ work: 'The same by time, and smoothed', ...smoothed.figure }),
    peakMemory(ui),
  ];
}

/** Returns the percent of a core that each process uses over a span of time. */
async function coreShares(pids, spanSeconds) {
  const before = pids.map((pid) => usageOf(pid).cpuSeconds);
  await sleep(1000 * spanSeconds);
  return pids.map((pid, index) => (100 * (usageOf(pid).cpuSeconds - before[index])) / spanSeconds);
}

/** The daemon is measured before and after the pages are open, so that its own drift cancels. */
async function openPages(bench) {
  const [box, span] = [bench.sandbox(), bench.small ? 2 : 30];
  const daemon = await box.daemon();
  const line = String.raw`{\"type\": \"metric\", \"step\": $n, \"loss\": $((n % 7))}`;
  const run = `n=0; while sleep 1; do n=$((n + 1)); echo "step $n"; echo "${line}" >> "$TRITIUM_EVENTS"; done`;
  const { id } = await box.json('run', box.write('plan.json', { stages: { train: { run } } }), '--detach');
  const ui = await startUi(box);
  const pids = [daemon.child.pid, ui.child.pid];
  await until(() => box.events('stage.metric').length >= (bench.small ? 2 : 10));
  const [before] = await coreShares(pids, span / 2);
  const browser = await newBrowser(bench);
  const views = [
    ['/', TABLE],
    [`/runs/${id}`, CHART],
    [`/runs/${id}/logs`, 'main'],
    [`/runs/${id}/events`, 'main'],
  ];
  for (let index = 0; index < PAGES; index++) {
    const [path, selector] = views[index % views.length];
    await opened(browser, ui, path, selector);
  }
  const updated = new Set();
  browser.on('requestfinished', (request) => updated.add(request.frame().page()));
  const [during, server] = await coreShares(pids, span);
  if (updated.size < PAGES) throw new Error(`only ${updated.size} of the ${PAGES} pages kept up to date`);
  await browser.close();
  const [after] = await coreShares(pids, span / 2);
  const share = (value) => ({ value, unit: '% of a core' });
  return [
    measurement({
      work: `The daemon, with ${PAGES} live pages of a run that reports each second`,
      ours: share(during),
      beside: { name: 'with none', ...share((before + after) / 2) },
      target: { within: 1.2 },
    }),
    measurement({ work: '`ui` itself meanwhile', ours: share(server) }),
  ];
}

export const rows = [
  { name: 'ui-table', about: 'the table of 20,000 runs, in Chromium', long: true, measure: table },
  { name: 'ui-curve', about: 'a curve of a million points, in Chromium', long: true, measure: curve },
  { name: 'ui-pages', about: 'what twenty open pages cost the daemon', long: true, measure: openPages },
];
