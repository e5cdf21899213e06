import { execFileSync } from 'node:child_process';
import { join } from 'node:path';
import ava from 'ava';
import { given } from '../../support/plans.js';
import { Sandbox, until } from '../../support/sandbox.js';
import { chartsOf, sectionOf, textOf } from './pages.js';
import { FORMULA, MARKUP, tellStory } from './story.js';

const test = ava.serial;
const pages = {};
let box;

async function drawn(...args) {
  await box.json('report', ...args);
  return box.read('report.html');
}

test.before(async () => {
  box = new Sandbox({ teardown: () => undefined });
  await tellStory(box, async (turn) => (pages[turn] = await drawn('.')));
  await box.json('audit', 'export', '.', '--output', 'bundle');
  await box.killEverything();
  pages.completed = await drawn('.');
});
test.after.always(() => box.remove());

test('a run in progress, and one that crashed and was not resumed, are each drawn as they are', (t) => {
  t.regex(textOf(pages.running), /running verified .* Running: train\./);
  t.notRegex(textOf(pages.running), /crashed,|1 crash/);
  t.regex(textOf(pages.interrupted), /Attempt 1 crashed, and has not been resumed/);
  t.deepEqual(box.processes(), []);
});

test('the timeline has each launch, and marks the crash once', (t) => {
  const timeline = sectionOf(pages.completed, 'timeline');

  t.deepEqual([...textOf(timeline).matchAll(/\w+, launch \d: [a-z]+/g)].flat(), [
    'train, launch 1: crashed',
    'train, launch 2: sealed',
    'score, launch 3: failed',
    'score, launch 4: sealed',
  ]);
  t.regex(textOf(pages.completed), /Attempts 3 with 1 crash and 1 amendment/);
  t.regex(textOf(timeline), /Attempt 1 crashed during train\./);
});

test('a curve has the steps that stand, the redone ones apart, and the step of the crash', (t) => {
  const metrics = sectionOf(pages.completed, 'metrics');
  const [{ lines, marks }] = chartsOf(metrics);

  t.deepEqual(
    lines.map(({ label, points }) => [label, points.join(' ')]),
    [
      ['train', '1,9 2,8 3,7 4,0.5 5,NaN 6,0.25'],
      ['redone or voided', '4,6 5,5'],
    ],
  );
  t.deepEqual(marks, [{ x: 5, kind: 'crash' }]);
  t.regex(textOf(metrics), / score accuracy 0.75 $/);
});

test('the burn-down runs from the limit to what status says is left', (t) => {
  const [{ points }] = chartsOf(sectionOf(pages.completed, 'budget'))[0].lines;

  t.deepEqual(points[0], [0, 3600]);
  t.is(points.at(-1)[1].toFixed(3), (3600 - box.status().budget.spent_seconds).toFixed(3));
});

test('a failed stage shows the end of its log, and names, logs and reasons stay text', async (t) => {
  const failures = textOf(sectionOf(pages.failed, 'failures'));

  t.true(failures.includes(`noise 100% ${MARKUP}`));
  t.is(failures.match(/noise/g).length, 38);
  t.true(textOf(sectionOf(pages.completed, 'amendments')).includes(`fixed ${MARKUP}`));
  for (const page of Object.values(pages)) t.notRegex(page, /<img/);
  t.notRegex(await drawn('.', '--no-logs'), /noise/);
});

test('ancestry names each input and output by its digest', (t) => {
  const ancestry = sectionOf(pages.completed, 'ancestry');
  const named = [...box.events('input.frozen'), ...box.events('evidence.recorded')];

  t.is(named.length, 3);
  for (const { data } of named) t.true(ancestry.includes(data.digest), data.path);
});

test('an altered output is reported at the top of the page, and on standard error', async (t) => {
  box.write('model', 'forged\n');
  t.teardown(() => box.write('model', 'weights\n'));

  const { stdout, stderr } = await box.tritium('report', '.', '--json');

  t.like(JSON.parse(stdout), { runs: [{ state: 'completed', verified: false }] });
  t.regex(stderr, /did not verify: .*model/);
  t.regex(
    textOf(box.read('report.html')),
    /completed altered .* This run did not verify: .*model.* Timeline/,
  );
});

test('a page that reads no file still leads with an alteration that the daemon saw', async (t) => {
  const other = given(t, { stages: { train: { run: 'echo weights > model', outputs: ['model'] } } });
  await other.json('run', 'plan.yaml');
  other.write('model', 'forged\n');
  await until(() => other.events('evidence.altered').length > 0);

  const { runs } = await other.json('report', '.', '--no-evidence');

  t.like(runs, [{ evidence: 'not checked' }]);
  t.regex(
    textOf(other.read('report.html')),
    /completed altered .* saw the sealed output model altered.* Timeline/,
  );
});

test('a report replaces only another report, and is never written into evidence', async (t) => {
  const [kept, sealed] = await Promise.all(
    ['complaint', 'model'].map((output) => box.tritium('report', '.', '--output', output)),
  );

  t.deepEqual([kept.status, sealed.status], [2, 2]);
  t.regex(kept.stderr, /complaint exists/);
  t.regex(sealed.stderr, /would alter model, which is evidence of run/);
});

test('a bundle holds no HTML, and unpacking draws the same run from its events', async (t) => {
  const args = ['audit', 'unpack', 'bundle', '--output', 'opened'];
  await box.start(args, { env: { TRITIUM_HOME: box.path('nowhere') } }).done;
  const page = box.read('opened/report.html');

  t.notRegex(box.read('bundle'), /<html/);
  t.regex(textOf(page), /completed ledger verified, files not read /);
  for (const id of ['timeline', 'metrics', 'budget', 'amendments', 'ancestry'])
    t.is(sectionOf(page, id) ?? id, sectionOf(pages.completed, id));
  t.regex(textOf(sectionOf(page, 'failures')), /A bundle holds no logs/);
  t.regex(
    textOf(sectionOf(page, 'verification')),
    /Not established .* No input, output or checkpoint was read/,
  );
});

test("a stored bundle gets a page, with its campaign's perplexities", async (t) => {
  const old = new Sandbox(t);
  execFileSync('tar', ['-xzf', join(import.meta.dirname, '../../stored-formats/v2.tar.gz'), '-C', old.root]);
  const { evaluation } = JSON.parse(old.read('report.json'));

  await old.json('audit', 'unpack', 'auditor/campaign.bundle', '--output', 'opened');

  const results = textOf(sectionOf(old.read('opened/report.html'), 'results')).replaceAll(',', '');
  t.true(results.includes(`Source ${evaluation.source_fp_perplexity.toFixed(2)} `));
  t.true(results.includes(`Distilled ${evaluation.perplexity.toFixed(2)} `));
});

const withoutTimes = (csv) => csv.replace(/\d{4}-\d\d-\d\dT[\d:.]+Z/g, 'T').split('\r\n');

test('the CSV has each step once, and no cell that a spreadsheet would run', async (t) => {
  const { stdout, stderr } = await box.tritium('metrics', '.', 'train');

  t.deepEqual(withoutTimes(stdout), [
    `\ufeffstage,attempt,launch,step,time,loss,"${MARKUP.replaceAll('"', '""')}",metric.step,"'=1+1,""é"""`,
    'train,1,1,1,T,9,,,',
    'train,1,1,2,T,8,,,',
    'train,1,1,3,T,7,,,',
    'train,2,2,4,T,0.5,-2,,',
    'train,2,2,5,T,NaN,,7,',
    'train,2,2,6,T,0.25,,,-Infinity',
    '',
  ]);
  t.regex(stderr, /Left out 2 rows .* --all/);
});

test('--all marks what an amendment voided, --json keeps names whole, and a wrong stage is refused', async (t) => {
  const [all, { metrics }, wrong] = await Promise.all([
    box.tritium('metrics', '.', 'score', '--all'),
    box.json('metrics', '.'),
    box.tritium('metrics', '.', 'trian'),
  ]);

  t.deepEqual(withoutTimes(all.stdout), [
    'stage,attempt,launch,step,time,superseded,accuracy',
    'score,2,3,,T,true,0.1',
    'score,3,4,,T,false,0.75',
    '',
  ]);
  t.like(metrics.at(-2), { stage: 'train', step: 6, values: { loss: 0.25, [FORMULA]: '-Infinity' } });
  t.like(wrong, { status: 2, stdout: '' });
  t.regex(wrong.stderr, /did you mean train/);
});
