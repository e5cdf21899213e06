// Reports in Chromium, and their CSV in pandas, which comes with the experiment's environment.
import { execFileSync } from 'node:child_process';
import ava from 'ava';
import { defaultPython } from '../../../dist/recipes/experiment/python/environments.js';
import { chartFigure } from '../../../dist/views/report/chart.js';
import { dragAcross, launchChromium, openReport, tipAt } from '../../support/browser.js';
import { say } from '../../support/plans.js';
import { Sandbox } from '../../support/sandbox.js';
import { FORMULA, MARKUP, tellStory } from '../../views/report/story.js';

const test = ava.serial;
let box, browser, id;

test.before(async () => {
  box = new Sandbox({ teardown: () => undefined });
  id = await tellStory(box);
  const lines = [1, 6].map((step) => say({ type: 'metric', step, loss: 100 * step }));
  const many = say({ type: 'metric', step: 1, a: 1, b: 2, c: 3, d: 4 });
  box.write('other/plan.yaml', { stages: { train: { run: [...lines, many].join('; ') } } });
  await box.json('run', 'other/plan.yaml');
  await box.json('report', id, '--output', 'one.html');
  await box.json('report', id, 'other', '--output', 'two.html');
  browser = await launchChromium();
});
test.after.always(() => Promise.all([browser?.close(), box.remove()]));

async function opened(t, name, options) {
  const { page, complaints } = await openReport(browser, box.path(name), options);
  t.teardown(() => page.close());
  return { page, complaints, loss: page.locator('#metrics .chart').first() };
}

/** How many of a chart's pixels are of a colour. */
function pixelsOf(chart, colour) {
  return chart.locator('canvas').evaluate((canvas, wanted) => {
    const { data } = canvas.getContext('2d').getImageData(0, 0, canvas.width, canvas.height);
    let count = 0;
    for (let at = 0; at < data.length; at += 4)
      count += data[at + 3] > 200 && wanted.every((part, index) => Math.abs(data[at + index] - part) < 4);
    return count;
  }, colour);
}

const BLUE = { light: [0x2f, 0x66, 0xe0], dark: [0x6d, 0x9b, 0xff] };

test('a page draws in light and dark, fits wide and narrow, and asks for nothing', async (t) => {
  const { page, complaints, loss } = await opened(t, 'two.html');
  await page.getByText(/more metrics$/).click();
  await page.locator('details canvas').last().waitFor();

  for (const [colorScheme, width] of [
    ['light', 1200],
    ['dark', 1200],
    ['dark', 360],
    ['light', 360],
  ]) {
    await page.emulateMedia({ colorScheme });
    await page.setViewportSize({ width, height: 900 });
    await page.evaluate('new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))');

    t.true((await pixelsOf(loss, BLUE[colorScheme])) > 50, `${colorScheme} at ${width}`);
    t.is(await page.evaluate('document.documentElement.scrollWidth'), width);
  }
  t.is(await page.locator('canvas').count(), await page.locator('.chart').count());
  t.deepEqual(complaints, []);
});

test('markup in a name, a log, a reason and a metric stays text, and a script put in does not run', async (t) => {
  const { page, complaints } = await opened(t, 'one.html');

  t.is(await page.locator('h1').textContent(), MARKUP.replace('/', ''));
  t.true((await page.locator('.log').textContent()).endsWith(`100%\n${MARKUP}`));
  t.is(await page.locator('blockquote').textContent(), `fixed ${MARKUP}`);
  t.true((await page.locator('.chart h3').allTextContents()).includes(MARKUP));
  t.is(await page.locator('img').count(), 0);
  t.true((await page.content()).includes('Permission is hereby granted'));
  t.deepEqual(complaints, []);

  box.write('edited.html', box.read('one.html').replace('<main>', '<main><script>window.ran = 1</script>'));
  const edited = await opened(t, 'edited.html');
  t.is(await edited.page.evaluate('window.ran'), undefined);
  t.regex(edited.complaints.join(), /Content Security Policy/);
});

test("runs are ranked in rows, a chart reads out each one's value, and its legend hides a line", async (t) => {
  const { page, loss, complaints } = await opened(t, 'two.html');
  const name = MARKUP.replace('/', '');

  const lastLoss = page.locator('.ranking td.ranked');
  t.deepEqual(await lastLoss.allTextContents(), ['0.25', '600']);
  t.regex(await page.locator('#differences').innerText(), /train\.run/);
  t.is(await tipAt(loss, 0.995), `${name} 0.25 step 6 other 600 step 6`);
  await loss.getByRole('button', { name: 'other' }).click();
  await loss.getByRole('button', { name: 'Log' }).click();
  t.is(await tipAt(loss, 0.995), `${name} 0.25 step 6`);
  t.deepEqual(complaints, []);
});

test('ten curves have ten colours in light and dark, and pointing at a name fades the others', async (t) => {
  const lines = Array.from({ length: 11 }, (_, colour) => ({
    label: `run-${colour}`,
    colour,
    points: { x: [0, 100], y: [colour, colour + 0.5] },
  }));
  const { text } = chartFigure({ title: 'loss', kind: 'step', lines, marks: [], notes: [] });
  box.write(
    'ten.html',
    box.read('one.html').replace(/<figure.*?<\/figure>/s, () => text),
  );
  const { page, loss, complaints } = await opened(t, 'ten.html');
  const keys = loss.locator('.legend button');
  const swatches = () =>
    keys.evaluateAll((all) =>
      all
        .slice(0, 10)
        .map((key) =>
          key.ownerDocument.defaultView
            .getComputedStyle(key, '::before')
            .backgroundColor.match(/\d+/g)
            .map(Number),
        ),
    );

  for (const colorScheme of ['light', 'dark']) {
    await page.emulateMedia({ colorScheme });
    await page.evaluate('new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))');
    const colours = await swatches();

    for (const [index, colour] of colours.entries()) {
      const distances = colours
        .slice(0, index)
        .map((other) => Math.hypot(...other.map((part, at) => part - colour[at])));
      t.true(Math.min(...distances) > 60, `${colorScheme} ${index}`);
      t.true((await pixelsOf(loss, colour)) > 50, `${colorScheme} ${index}`);
    }
  }
  t.regex(await keys.last().getAttribute('class'), /colour-0 dashes/);
  const [, second, third] = await swatches();
  await keys.nth(1).hover();
  t.deepEqual([(await pixelsOf(loss, second)) > 50, await pixelsOf(loss, third)], [true, 0]);
  t.deepEqual(complaints, []);
});

test('among a million points one spike shows, and zooming comes down to its very step', async (t) => {
  const x = Array.from({ length: 1_000_001 }, (_, step) => step);
  const lines = [
    { label: 'train', colour: 0, points: { x, y: x.map((step) => (step === 500_000 ? 77 : 2)) } },
  ];
  const { text } = chartFigure({ title: 'loss', kind: 'step', lines, marks: [], notes: [] });
  box.write(
    'long.html',
    box.read('one.html').replace(/<figure.*?<\/figure>/s, () => text),
  );
  const { loss, complaints } = await opened(t, 'long.html');
  const near = async () => {
    const tips = [];
    for (const pixels of [-2, -1, 0, 1, 2]) tips.push(await tipAt(loss, 0.5 + pixels / 1000));
    return tips.join('\n');
  };

  t.regex(await near(), /between 2 and 77/);
  for (let zoom = 0; zoom < 6; zoom++) {
    const { width } = await loss.locator('.u-over').boundingBox();
    const shares = Array.from({ length: 41 }, (_, index) => 0.5 + (index - 20) / width);
    let spike;
    for (const share of shares.toSorted((a, b) => Math.abs(a - 0.5) - Math.abs(b - 0.5)))
      if (spike === undefined && /\b77\b/.test(await tipAt(loss, share))) spike = share;
    if ((await tipAt(loss, spike)) === 'train 77 step 500,000') break;
    await dragAcross(loss, spike - 0.1, spike + 0.1);
  }
  t.regex(await loss.locator('.tip').innerText(), /^train\s+77\s+step 500,000$/);
  await loss.getByRole('button', { name: 'Reset zoom' }).click();
  t.regex(await near(), /between 2 and 77/);
  t.deepEqual(complaints, []);
});

test('pandas reads the CSV with numbers as numbers', async (t) => {
  const { stdout } = await box.tritium('metrics', id, 'train');
  const read = `import json, sys, pandas
table = pandas.read_csv(sys.stdin.buffer, parse_dates=["time"])
print(json.dumps([[name, column.dtype.kind, str(column.iloc[-1])] for name, column in table.items()]))`;

  const columns = JSON.parse(execFileSync(defaultPython('trainer'), ['-c', read], { input: stdout }));

  t.like(columns, [
    ['stage'],
    ['attempt', 'i'],
    ['launch', 'i'],
    ['step', 'i', '6'],
    ['time', 'M'],
    ['loss', 'f', '0.25'],
    [MARKUP, 'f'],
    ['metric.step', 'f'],
    [`'${FORMULA}`, 'f', '-inf'],
  ]);
});
