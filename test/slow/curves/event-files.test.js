import { execFileSync } from 'node:child_process';
import { mkdtempSync, readdirSync, readFileSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import test from 'ava';
import fc from 'fast-check';
import { EventFile } from '../../../dist/curves/tensorboard/file.js';
import { holdParams, reportedParams } from '../../../dist/projections/reported/latest.js';
import { IS_LONG } from '../../support/long-form.js';
import { given, run, waitFor } from '../../support/plans.js';
import { Sandbox, until } from '../../support/sandbox.js';
import { curvesOf, python } from './support.js';

const NAME = 'events.out.tfevents.1';
const SCALARS_PER_STEP = 5;
const folder = mkdtempSync(join(tmpdir(), 'tritium-test-'));
const WRITTEN = { early: ['1', '6'], late: ['5', '9'], purging: ['4', '4', 'purge'], long: ['1', '900'] };
const FILES = Object.fromEntries(
  Object.entries(WRITTEN).map(([name, args]) => {
    python('write_events.py', [name, ...args], folder);
    return [name, readFileSync(join(folder, name, readdirSync(join(folder, name))[0]))];
  }),
);
const EXPECTED = JSON.parse(python('read_events.py', Object.keys(WRITTEN), folder));
rmSync(folder, { recursive: true });

const put = (file, path) => `mkdir -p "$(dirname ${path})"; cp ${file} ${path}`;

/** Reads files as the daemon does, and holds the cursors as the ledger does. */
class Reading {
  cursors = new Map();
  curves = {};
  messages = [];

  read(bytes, { path = `logs/${NAME}`, ended = true, launch = 1 } = {}) {
    const source = { size: bytes.length, read: (offset, length) => bytes.subarray(offset, offset + length) };
    const { cursors } = this;
    const context = {
      stage: 's',
      launch,
      ended,
      cursors,
      inherited() {},
      ownMetrics: new Set(),
      mask: String,
    };
    const file = new EventFile(path);
    for (let hasMore = true, drafts; hasMore;) {
      ({ drafts, hasMore } = file.read(source, context));
      for (const { type, data } of drafts) {
        if (type === 'event_file.read') cursors.set(data.file, data);
        if (type === 'event_file.damaged') this.messages.push(data.message);
        if (type !== 'stage.metric') continue;
        for (const [tag, value] of Object.entries(data.values))
          (this.curves[tag] ??= []).push([data.step, value]);
      }
    }
    return this;
  }

  get count() {
    return Object.values(this.curves).flat().length;
  }
}

test("however a file is cut into writes, its values are those of TensorBoard's reader, once each", (t) => {
  t.is(Object.values(EXPECTED.long).flat().length, 900 * SCALARS_PER_STEP);
  t.deepEqual(new Reading().read(FILES.long).curves, EXPECTED.long);
  fc.assert(
    fc.property(fc.array(fc.nat(FILES.early.length)), (sizes) => {
      const reading = new Reading();
      for (const size of sizes) reading.read(FILES.early.subarray(0, size), { ended: false });
      t.deepEqual(reading.read(FILES.early).curves, EXPECTED.early);
      t.deepEqual(reading.messages, []);
    }),
    { numRuns: IS_LONG ? 500 : 30 },
  );
});

test('any damaged byte is reported, and costs no more than its own record', (t) => {
  for (let at = 0; at < FILES.early.length; at += IS_LONG ? 1 : 7) {
    const bytes = Buffer.from(FILES.early);
    bytes[at] ^= 0x10;
    const { curves, count, messages } = new Reading().read(bytes);

    t.is(messages.length, 1, `byte ${at}`);
    t.true(count >= 6 * SCALARS_PER_STEP - 1);
    for (const [tag, points] of Object.entries(curves))
      t.true(points.every((point) => EXPECTED.early[tag].some((each) => String(each) === String(point))));
  }
});

test('records count after a half-written one, and after megabytes of zeros', (t) => {
  for (const gap of [FILES.long.subarray(0, 20), Buffer.alloc(5 << 20)]) {
    const { count, messages } = new Reading().read(Buffer.concat([FILES.early, gap, FILES.late]));

    t.is(count, (6 + 5) * SCALARS_PER_STEP);
    t.regex(messages.join(), new RegExp(`^is damaged at byte ${FILES.early.length};`));
  }
});

test('a copy adds nothing, and a file that is replaced or cut back and continued adds only what is new', (t) => {
  const copied = new Reading().read(FILES.early).read(FILES.early, { path: `copy/${NAME}` });
  t.deepEqual(copied.read(FILES.early.subarray(0, 900), { path: `old/${NAME}` }).curves, EXPECTED.early);

  t.is(new Reading().read(FILES.early).read(FILES.late).count, (6 + 5) * SCALARS_PER_STEP);

  const { offset } = [...new Reading().read(FILES.early.subarray(0, 900)).cursors.values()][0];
  for (const rest of ['purging', 'long']) {
    const continued = new Reading()
      .read(FILES.early)
      .read(Buffer.concat([FILES.early.subarray(0, offset), FILES[rest]]));
    t.deepEqual(continued.curves.loss, [...EXPECTED.early.loss, ...EXPECTED[rest].loss]);
  }
});

test('a writer continues in the folder that a resumed script opens, but not in another trial', (t) => {
  const writers = (first, second, launch) => {
    const reading = new Reading().read(FILES.early, { path: `${first}/${NAME}` });
    reading.read(FILES.long.subarray(0, 2000), { path: `${second}/${NAME}.2`, launch });
    return [...reading.cursors.values()].map(({ writer }) => writer);
  };
  for (const [first, second] of [
    ['lightning_logs/version_0', 'lightning_logs/version_1'],
    ['runs/Dec31_23-59-58_node1', 'runs/Jan01_00-10-00_node2'],
    ['outputs/2026-12-31/23-59-58/tb', 'outputs/2027-01-01/00-10-00/tb'],
    ['logs/20261231-235958/train', 'logs/20270101-001000/train'],
  ]) {
    t.deepEqual(writers(first, second, 2), [first, first]);
    t.deepEqual(writers(first, second, 1), [first, second]);
  }
  t.deepEqual(writers('trial_0', 'trial_1', 2), ['trial_0', 'trial_1']);
  t.deepEqual(writers('logs', 'logs', 2), ['logs', 'logs']);
  t.deepEqual(writers('logs', 'logs', 1), ['logs', 'logs/#2']);
});

test('a curve grows while its stage runs, and continues across a killed daemon and a retry', async (t) => {
  const file = `work/version_0/${NAME}`;
  const first = `mkdir -p work/version_0; head -c 1100 early > ${file}; ${waitFor('go')}; tail -c +1101 early >> ${file}`;
  const train = {
    run: `if [ -e work/version_0 ]; then ${put('late', `work/version_1/${NAME}`)}; else ${first}; exit 1; fi`,
    keep: ['work/'],
    retries: 1,
  };
  const publish = { run: 'cp -r work published', keep: ['work/'], outputs: ['published/'] };
  const box = given(t, { stages: { train, publish } }, FILES);

  await run(box, '--detach');
  await until(() => box.status().stages[0].metrics.loss);
  t.like(box.status().stages[0], { state: 'running', progress: { total: null, unit: 'step' } });
  await box.killDaemon();
  box.write('go', '');
  t.is((await run(box)).status, 0);

  const joined = Object.entries(EXPECTED.early).map(([tag, points]) => [
    tag,
    [...points.slice(0, 4), ...EXPECTED.late[tag]],
  ]);
  t.deepEqual(await curvesOf(box, 'train'), Object.fromEntries(joined));
  t.is(
    box.events('stage.metric').flatMap(({ data }) => Object.keys(data.values)).length,
    (6 + 5) * SCALARS_PER_STEP,
  );
  t.deepEqual(box.events('event_file.damaged'), []);
  t.is((await box.tritium('verify')).status, 0);
});

test('the log gives the metrics that no event file gives, and gives way once one does', async (t) => {
  const lines = [
    `mkdir log; head -c 100 early > log/${NAME}; echo step 1 train loss 7 acc 0.5`,
    `${waitFor('go')}; tail -c +101 early >> log/${NAME}; echo step 2 train loss 8 acc 0.75`,
  ];
  const box = given(t, { stages: { train: { run: lines.join('\n'), keep: ['log/'] } } }, FILES);

  await run(box, '--detach');
  await until(() => box.status().stages[0].metrics.train_loss === 7);
  box.write('go', '');
  t.is((await run(box)).status, 0);

  const acc = [0.5, 0.75].map((value, index) => [index + 1, value]);
  t.deepEqual(await curvesOf(box, 'train'), { ...EXPECTED.early, acc, 'printed/train_loss': [[1, 7]] });
  t.deepEqual(
    Object.keys(box.status().stages[0].metrics).sort(),
    ['acc', ...Object.keys(EXPECTED.early)].sort(),
  );
});

test("a one-line run has the curves that it writes anywhere in its folder, and none of the project's", async (t) => {
  const box = new Sandbox(t);
  box.write('early.py', FILES.early);
  box.write(`old/${NAME}`, FILES.late);
  execFileSync('git', ['init', '--quiet'], { cwd: box.work });

  const { status, stderr } = await box.tritium(
    'run',
    '--',
    'sh',
    '-c',
    `test -f old/${NAME} && ${put('early.py', `runs/a/${NAME}`)}`,
  );

  t.is(status, 0, stderr);
  const [{ id }] = (await box.json('status')).runs;
  t.deepEqual(await curvesOf(box, 'main', id), EXPECTED.early);
});

test('trials stay apart, a purge takes steps back, and files that are bad or not its own fail nothing', async (t) => {
  const stage = (...lines) => ({ run: lines.join('\n') });
  const stages = {
    study: { ...stage(put('early', `a/trial_0/${NAME}`), put('late', `a/trial_1/${NAME}`)), outputs: ['a/'] },
    purged: { ...stage(put('early', `b/${NAME}`), put('purging', `b/${NAME}0`)), outputs: ['b/'] },
    bad: {
      ...stage(
        `mkdir c; head -c -3 long > c/${NAME}; echo this is not an event file > c/${NAME}.txt; touch c/${NAME}.empty`,
        `mkfifo c/${NAME}.fifo; ln -s ../late c/${NAME}.link; ln -s .. c/up`,
      ),
      keep: ['c/'],
    },
  };
  const box = given(
    t,
    {
      stages: Object.fromEntries(
        Object.entries(stages).map(([name, each]) => [name, { ...each, needs: [] }]),
      ),
    },
    FILES,
  );
  box.write(`elsewhere/${NAME}`, FILES.late);

  const { status, stderr } = await run(box);

  t.is(status, 0, stderr);
  const state = { params: new Map() };
  for (const { data } of box.events('stage.params')) if (data.stage === 'study') holdParams(state, data);
  const study = await curvesOf(box, 'study');
  t.deepEqual(
    [study['trial_0/loss'], study['trial_1/loss'], study.loss],
    [EXPECTED.early.loss, EXPECTED.late.loss, undefined],
  );
  t.deepEqual(reportedParams(state), {
    'trial_0/lr': 0.001,
    'trial_1/lr': 0.005,
    optimizer: 'adam',
    amp: true,
    api_key: '***',
  });
  t.deepEqual((await curvesOf(box, 'purged')).loss, [
    ...EXPECTED.early.loss.slice(0, 3),
    ...EXPECTED.purging.loss,
  ]);
  t.deepEqual((await curvesOf(box, 'bad')).loss, EXPECTED.long.loss);
  t.is(box.events('event_file.damaged').length, 2);
  t.regex(stderr, /bad: the event file c\/events.out.tfevents.1 is cut short or damaged at byte \d+/);
  t.regex((await box.tritium('metrics', '.')).stderr, /tfevents.1.txt holds no intact record/);
});
