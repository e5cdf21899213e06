// The live page in Chromium, against a real daemon.
import { appendFileSync } from 'node:fs';
import ava from 'ava';
import { dragAcross, launchChromium, tipAt } from '../../support/browser.js';
import { flipByte, given, say, waitFor } from '../../support/plans.js';
import { Sandbox, until } from '../../support/sandbox.js';
import { startUi } from '../../support/ui.js';

const test = ava.serial;
const PATIENCE_MS = 120_000;
let browser;

test.before(async () => (browser = await launchChromium()));
test.after.always(() => browser?.close());

/** `complaints` gathers errors, refusals by the page's policy, and requests to anywhere else. */
async function opened(t, ui) {
  const context = await browser.newContext({ viewport: { width: 1200, height: 700 } });
  t.teardown(() => context.close());
  context.setDefaultTimeout(PATIENCE_MS);
  const page = await context.newPage();
  const [complaints, loads] = [[], []];
  // A typed address has no token, so it is refused before the page's script asks again with the stored one.
  const isFirstRefusal = (message) => message.text().includes('401') && message.location().url === page.url();
  page.on('console', (message) => {
    if (message.type() === 'error' && !isFirstRefusal(message)) complaints.push(message.text());
  });
  page.on('pageerror', (error) => complaints.push(error.message));
  page.on('request', (request) => request.url().startsWith(ui.origin) || complaints.push(request.url()));
  page.on('load', () => loads.push(page.url()));
  await page.goto(ui.url);
  const shows = (selector, hasText) => page.locator(selector, { hasText }).first().waitFor();
  return { page, shows, complaints, loads };
}

const eventually = (probe) => until(probe, undefined, PATIENCE_MS);
const queryOf = (page) => Object.fromEntries(new URL(page.url()).searchParams);
const namesIn = (page) => page.locator('.runs tbody .name').allInnerTexts();
const listsRuns = (page, names) => eventually(async () => String(await namesIn(page)) === String(names));

/** A run that reports and prints whatever the test feeds it, until `go` exists. */
async function fedRun(box) {
  const feed = (name, to) => `touch ${name}; tail -n +1 -s 0.05 -f ${name} ${to} &`;
  const run = `${feed('reports', '>> "$TRITIUM_EVENTS"')} ${feed('printed', '')} ${waitFor('go')}; echo weights > model`;
  box.write('plan.yaml', { name: 'live', budget: '1h', stages: { train: { run, outputs: ['model'] } } });
  const { id } = await box.json('run', 'plan.yaml', '--detach');
  const append = (name, lines) => appendFileSync(box.path(name), `${lines.join('\n')}\n`);
  return {
    id,
    report: (...points) =>
      append(
        'reports',
        points.map((point) => JSON.stringify({ type: 'metric', ...point })),
      ),
    print: (...lines) => append('printed', lines),
  };
}

test('a new run, a new point, a crash, a resume and a tampered output all show with no reload', async (t) => {
  const box = new Sandbox(t);
  const { page, shows, complaints, loads } = await opened(t, await startUi(box));
  await shows('#empty', 'tritium run');
  t.deepEqual(queryOf(page), {});

  const { report } = await fedRun(box);
  await shows('#now-running', 'live');
  await page.locator('.runs .name').click();
  report({ step: 1, loss: 9 }, { step: 2, loss: 8 });
  const loss = page.locator('#metrics .chart');
  await eventually(async () => (await tipAt(loss, 0.995)) === 'train 8 step 2');
  report({ step: 3, loss: 7 });
  await eventually(async () => (await tipAt(loss, 0.995)) === 'train 7 step 3');

  await box.killDaemon();
  await shows('#connection', 'no daemon');
  await shows('#alerts', 'No daemon follows it');
  await box.killGuards();
  await box.killStages();
  await shows('#run-head .badge', 'interrupted');
  t.regex(await page.locator('.steps').innerText(), /tritium (run|resume) /);
  await box.json('run', 'plan.yaml', '--detach');
  await shows('#run-head .badge', 'running');
  await shows('.incidents', 'Attempt 1 crashed during train');
  box.write('go', '');
  await shows('#run-head .badge', 'completed');

  t.is(await page.locator('#verdict').innerText(), 'not verified');
  await page.locator('#verify').click();
  await shows('#verification .good', 'events');
  flipByte(box.path('model'));
  await shows('#verdict', 'altered');
  await shows('#alerts .bad', 'model');
  await shows('#verification', 'Not verified yet');
  await page.locator('#verify').click();
  await shows('#verification .bad', 'model');
  await page.keyboard.press('r');
  await shows('.runs .badge', 'altered');
  t.is(loads.length, 1);
  t.deepEqual(complaints, []);
});

test('an update keeps zoom, scroll, focus, selection, open sections and a log that is being read', async (t) => {
  const box = new Sandbox(t);
  const { report, print } = await fedRun(box);
  const { page, shows, complaints } = await opened(t, await startUi(box));
  report(...Array.from({ length: 101 }, (_, step) => ({ step, loss: 200 - step, accuracy: step })));

  await page.locator('#search').fill('liv');
  await page.keyboard.press('ArrowLeft');
  await shows('.runs .metric', '100');
  report({ step: 101, loss: 99, accuracy: 77.5 });
  await shows('.runs .metric', '77.5');
  await page.keyboard.type('-');
  t.is(await page.locator('#search').inputValue(), 'li-v');
  await shows('.empty', 'No run matches');
  await page.goBack();
  await page.locator('.runs .name').click();

  const [loss, accuracy] = [0, 1].map((index) => page.locator('#metrics .chart').nth(index));
  await dragAcross(loss, 0.2, 0.4);
  const { to } = await eventually(() => queryOf(page).to && queryOf(page));
  await accuracy.getByRole('button', { name: 'train' }).click();
  await page.locator('#ancestry summary', { hasText: 'train' }).click();
  await page.locator('#ancestry dd code').selectText();
  const usersState = () =>
    page.evaluate(`[scrollY, document.activeElement.tagName, String(getSelection()),
      document.querySelectorAll('details[open]').length, document.querySelectorAll('.legend [aria-pressed=false]').length]`);
  const before = await usersState();
  const topOf = async () => Math.round((await page.locator('#ancestry').boundingBox()).y);
  const top = await topOf();
  report({ step: 102, loss: 55.5, accuracy: 1 });
  await shows('.tiles', '55.5');

  t.like(before, { 3: 1, 4: 1 });
  t.regex(before[2], /echo weights/);
  t.deepEqual((await usersState()).slice(1), before.slice(1));
  t.true(Math.abs((await topOf()) - top) <= 1 && before[0] > 0);
  t.is(await tipAt(loss, 0.995), `train ${200 - to} step ${to}`);
  await loss.getByRole('button', { name: 'Reset zoom' }).click();
  await eventually(async () => (await tipAt(loss, 0.999)) === 'train 55.5 step 102');

  await page.keyboard.press('2');
  const log = page.locator('.follows');
  const hiddenBelow = () => log.evaluate((each) => each.scrollHeight - each.scrollTop - each.clientHeight);
  print(...Array.from({ length: 200 }, (_, index) => `line ${index}`));
  await shows('.follows', 'line 199');
  t.true((await hiddenBelow()) <= 1);
  await log.evaluate((each) => (each.scrollTop = 100));
  await shows('#follow');
  t.deepEqual(queryOf(page), { launch: '1' });
  const size = await page.locator('#logs > .note').innerText();
  print(`the end ${'.'.repeat(300)}`);
  await eventually(async () => (await page.locator('#logs > .note').innerText()) !== size);
  t.is(await log.evaluate((each) => each.scrollTop), 100);
  await page.locator('#follow').click();
  await shows('.follows', 'the end');
  t.true((await hiddenBelow()) <= 1);
  t.deepEqual(queryOf(page), {});
  await page.keyboard.press('/');
  await page.keyboard.type('NE 19');
  await eventually(
    async () => (await log.locator('mark').allInnerTexts()).join() === Array(11).fill('ne 19').join(),
  );
  t.deepEqual(complaints, []);
});

test('ticked members are compared, every view has its address, and Back returns through them', async (t) => {
  const reports = [1, 2].map((step) => `sh src/report.sh ${step} {{lr}}`).join('; ');
  const plan = {
    name: 'sweep',
    inputs: ['src'],
    stages: { train: { each: { lr: [1, 10, 100] }, run: reports } },
  };
  const reporter = (sign) =>
    `echo "{\\"type\\":\\"metric\\",\\"step\\":$1,\\"loss\\":$(($2 ${sign} $1))}" >> "$TRITIUM_EVENTS"\n`;
  const box = given(t, plan, { 'src/report.sh': reporter('*') });
  await box.json('run', 'plan.yaml', '--as', 'times');
  box.write('src/report.sh', reporter('+'));
  await box.json('run', 'plan.yaml', '--as', 'plus');
  const { page, shows, complaints, loads } = await opened(t, await startUi(box));

  await page.getByLabel('Sweep members').check();
  await page.locator('#search').fill('lr>1');
  await eventually(async () => (await namesIn(page)).length === 4);
  await page.locator('thead').getByText('loss').click();
  const sorted = ['plus train[10]', 'times train[10]', 'plus train[100]', 'times train[100]'];
  await listsRuns(page, sorted);
  for (const key of 'jjxjxc') await page.keyboard.press(key);

  const loss = page.locator('#metrics .chart');
  t.regex(await tipAt(loss, 0.995), /^times\W+train\[10\] 20 step 2 plus\W+train\[100\] 102 step 2$/);
  t.regex(await page.locator('#differences').innerText(), /lr\s+10\s+100/);
  t.deepEqual(await page.locator('#sources :is(.removed, .added)').allTextContents(), [
    `-${reporter('*').trim()}`,
    `+${reporter('+').trim()}`,
  ]);
  t.regex(
    (await page.locator('.scatter title').allTextContents()).join(),
    /lr 10, loss 20,.*lr 100, loss 102$/,
  );
  // With a weight of a half, the second point is (first + 2 * second) / 3.
  await page.locator('#smoothing').fill('0.5');
  await eventually(async () => /^times\W+train\[10\] 16\.66667 step 2/.test(await tipAt(loss, 0.995)));
  await page.getByLabel('The x axis').selectOption('time');
  await eventually(async () => / after [\d.]+s/.test(await tipAt(loss, 0.995)));
  const comparison = page.url();

  await page.locator('#compared .name').first().click();
  await shows('.tiles', /Stages sealed\s+3/);
  await eventually(async () => {
    await page.keyboard.press('[');
    return /Stages sealed\s+[012]/.test(await page.locator('.tiles').innerText());
  });
  await shows('#run-head .badge', 'running');
  t.regex(await page.locator('#as-it-stood').innerText(), /^As it stood at /);
  while (page.url() !== comparison) await page.goBack();
  await shows('h1', 'Comparing 2 members');
  t.is(await page.locator('#smoothing').inputValue(), '0.5');
  await page.goBack();
  await page.goBack();
  await eventually(async () => / 20 step 2/.test(await tipAt(loss, 0.995)));
  t.is(await page.locator('#smoothing').inputValue(), '0');
  await page.goBack();
  await listsRuns(page, sorted);
  t.is(await page.locator('#search').inputValue(), 'lr>1');
  t.is(await page.locator('tbody :checked').count(), 2);
  t.is(loads.length, 1);

  const background = () => page.evaluate('getComputedStyle(document.body).backgroundColor');
  const light = await background();
  await page.keyboard.press('t');
  await page.goto(comparison);
  await shows('canvas');
  t.is(await page.getByLabel('The x axis').inputValue(), 'time');
  t.deepEqual([light, await background()], ['rgb(246, 247, 249)', 'rgb(14, 17, 23)']);
  t.deepEqual(complaints, []);
});

test('markup in all that a stage controls stays text in every view, and each fits a phone', async (t) => {
  const markup = (field) => `<img src=x class="injected" onerror=window.ran=1>${field}`;
  const lines = [
    { type: 'progress', done: 1, total: 2, unit: markup('unit') },
    { type: 'params', values: { [markup('param')]: markup('value') } },
    ...[1, 2].map((step) => ({ type: 'metric', step, values: { [markup('metric')]: step } })),
    { type: 'record', kind: 'note', data: `</script>${markup('record')}` },
  ];
  const train = [...lines.map(say), `mkdir out; echo 1 > 'out/${markup('file')}'`, `echo '${markup('log')}'`];
  const refusal = say({ type: 'refusal', kind: 'input', message: markup('refusal') });
  const plan = (name, last) => ({
    name: markup(name),
    inputs: ['src'],
    stages: {
      train: { run: train.join('; '), outputs: ['out'] },
      last: { run: [say(lines[0]), `echo '${markup('tail')}'`, last].join('; ') },
    },
  });
  const source = `src/${markup('path')}.py`;
  const box = new Sandbox(t);
  box.write('a/plan.yaml', plan('failed', `${refusal}; exit 1`));
  box.write(`a/${source}`, `</div>${markup('source')}\n`);
  lines[1].values[markup('param')] = markup('other');
  train[1] = say(lines[1]);
  box.write('b/plan.yaml', plan('running', waitFor('go')));
  box.write(`b/${source}`, `${markup('patch')}\n`);
  await box.tritium('run', 'a/plan.yaml');
  const failed = box.status().id;
  const { id } = await box.json('run', 'b/plan.yaml', '--detach');
  const ui = await startUi(box);
  const { page, shows, complaints } = await opened(t, ui);
  await shows('#now-running', 'last');
  await page.setViewportSize({ width: 360, height: 700 });

  const views = {
    '/': ['failed', 'running', 'unit', 'param', 'value', 'metric', 'refusal'],
    [`/?q=${encodeURIComponent('<img')}&sort=${encodeURIComponent(markup('sort'))}`]: ['sort'],
    [`/runs/${failed}`]: ['failed', 'refusal', 'tail', 'param', 'value', 'metric'],
    [`/runs/${id}`]: ['unit'],
    [`/runs/${id}/logs?launch=1&q=src%3Dx`]: ['log'],
    [`/runs/${failed}/sources?path=${encodeURIComponent(source)}`]: ['path', 'source'],
    [`/runs/${id}/outputs?path=out`]: ['file'],
    [`/runs/${id}/events?type=all`]: ['record'],
    [`/compare?run=${failed}&run=${id}`]: ['failed', 'param', 'other', 'metric', 'path', 'source', 'patch'],
  };
  for (const [path, fields] of Object.entries(views)) {
    await page.goto(ui.origin + path);
    await shows('#connection', 'Live');
    await shows('main:not([data-view=locked])');
    const text = (await page.locator('main').innerText()).replaceAll('\\"', '"');
    t.deepEqual(
      fields.filter((field) => !text.includes(markup(field))),
      [],
      path,
    );
    t.is(await page.locator('main img, .injected').count(), 0, path);
    t.is(await page.evaluate('document.documentElement.scrollWidth'), 360, path);
  }
  t.true((await tipAt(page.locator('#metrics .chart'), 0.995)).includes(markup('running')));
  t.is(await page.locator('.injected').count(), 0);
  t.deepEqual(complaints, []);
});

test('a lost connection is shown and mends itself, in more tabs than a browser has connections', async (t) => {
  const box = given(t, { name: 'meanwhile', stages: { train: { run: 'true' } } });
  const env = { TRITIUM_UI_TOKEN: 'the-same-token-at-every-start-0123456789' };
  const first = await startUi(box, { env });
  const { page, shows, loads } = await opened(t, first);
  await shows('#connection', 'Live');
  t.deepEqual(await page.context().cookies(), []);
  const tabs = [];
  for (let count = 0; count < 6; count++) tabs.push(await page.context().newPage());
  for (const tab of tabs) await tab.goto(first.origin);
  const last = tabs.at(-1);
  const stop = (ui) => ui.child.kill('SIGKILL') && ui.done;
  const args = ['--port', String(first.port)];

  await stop(first);
  await shows('#trouble', 'connection to tritium ui is lost');
  await last.locator('#connection', { hasText: 'Reconnecting' }).waitFor();
  await box.json('run', 'plan.yaml');
  const second = await startUi(box, { args, env });
  for (const tab of [page, last]) {
    await listsRuns(tab, ['meanwhile']);
    await tab.locator('#trouble').waitFor({ state: 'hidden' });
  }
  t.is(loads.length, 1);

  // The first tab held the stream, and another must take it over.
  for (const tab of [page, ...tabs.slice(1, -1)]) await tab.close();
  await stop(second);
  const third = await startUi(box, { args });
  await last.locator('#trouble', { hasText: 'new token' }).waitFor();
  await tabs[0].goto(third.url);
  await last.locator('#trouble').waitFor({ state: 'hidden' });
  t.regex(await last.locator('#connection').innerText(), /^Live/);
  // An old link does not replace the stored token.
  await last.goto(first.url);
  await listsRuns(last, ['meanwhile']);
  t.deepEqual(queryOf(last), {});
});
