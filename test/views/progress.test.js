import test from 'ava';
import { ProgressView } from '../../dist/views/progress.js';

Object.assign(process.env, { TERM: 'xterm', NO_COLOR: '1' });

const ERASE = '\r\x1b[K';
const progress = (done, at, stage = 'train') => ({
  type: 'stage.progress',
  at,
  data: { stage, done, total: 100, unit: 'step' },
});
const LOSS = { type: 'stage.metric', data: { stage: 'train', values: { loss: 1.234567 } } };
const SEAL = [
  { type: 'launch.ended', data: { launch: 1, duration_ms: 50_000 } },
  { type: 'stage.sealed', data: { stage: 'train', launch: 1 } },
];

function written(terminal, events) {
  let text = '';
  const view = new ProgressView({ ...terminal, write: (more) => (text += more) });
  events.forEach((event) => view.show(event));
  return text;
}

/** The lines that a terminal would be left showing. */
function screen(events, columns = 100) {
  const lines = written({ isTTY: true, columns }, events).split('\n');
  return lines.map((line) => line.split(ERASE).at(-1));
}

test('a terminal gets one bar, redrawn in place, with the rate and the time left', (t) => {
  t.deepEqual(screen([progress(0, 0), LOSS, progress(25, 12_500)]), [
    'train  [#####---------------]  step 25/100  loss 1.2346  2.0/s  37.5s left',
  ]);
});

test('a message goes above the bar, and a seal takes the bar away', (t) => {
  const moved = { type: 'recovery.moved', data: { path: 'a', to: 'recovery/a' } };

  t.deepEqual(screen([progress(50, 0), moved]), [
    'moved a to recovery/a',
    'train  [##########----------]  step 50/100',
  ]);
  t.deepEqual(screen([progress(50, 0), ...SEAL]), ['train sealed after 50s', '']);
});

test("the bar never wraps, and a stage's name cannot drive the terminal", (t) => {
  t.deepEqual(screen([progress(50, 0, '\x1b[2J')], 12), ['?[2J  [####']);
});

test('a pipe gets plain lines: one every five seconds, and the last', (t) => {
  const events = Array.from({ length: 101 }, (_, done) => progress(done, 10_000 + done * 90));

  t.deepEqual(written({}, events).split('\n'), [
    'train  step 0/100',
    'train  step 56/100  11.1/s  4s left',
    'train  step 100/100  11.1/s',
    '',
  ]);
});
