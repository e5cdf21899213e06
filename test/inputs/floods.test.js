// What one stage writes harms neither another run nor the terminal.
import { setTimeout as sleep } from 'node:timers/promises';
import test from 'ava';
import { giveWay } from '../../dist/daemon/spool/backlog.js';
import { printableOutput } from '../../dist/views/format.js';
import { appendMetrics, ledgerWithRun, RUN } from '../ledger/open-ledger.js';
import { given, run } from '../support/plans.js';

test('a long read waits for the moves of other runs, and not for their reports or its own', async (t) => {
  const { ledger } = await ledgerWithRun(t);
  let now = 0;
  const reading = (id, readMs) => giveWay({ ledger, run: { id }, clock: () => ({ mono_ms: now }) }, readMs);
  await reading('flooded', 50);
  appendMetrics(ledger, 1);
  await reading('flooded', 50);

  ledger.append(RUN, [{ type: 'launch.stopping', data: { launch: 1, failure: null } }]);

  await reading(RUN.id, 50);
  await reading('flooded', 1);
  const waiting = reading('flooded', 50).then(() => 'went on');
  t.is(await Promise.race([waiting, sleep(50, 'waits')]), 'waits');
  now = 100;
  t.is(await waiting, 'went on');
});

test("a stage's control characters reach no terminal, and JSON keeps their values", async (t) => {
  const odd = 'a\x1b[2J\x9b2J\x07\r\x7f\nforged line';
  const lines = [
    { type: 'progress', done: 1, unit: odd },
    { type: 'metric', values: { [odd]: 1 } },
    { type: 'record', kind: odd, data: odd },
    { type: 'refusal', kind: 'input', message: odd },
  ];
  const box = given(
    t,
    { stages: { a: { run: 'cat odd; cat lines >> "$TRITIUM_EVENTS"' } } },
    { odd, lines: `${lines.map((line) => JSON.stringify(line)).join('\n')}\n\x1b\x9b\n` },
  );
  const daemon = await box.daemon();

  const ran = await run(box, '--json');
  const commands = [
    'status',
    'log',
    'status --json',
    'status --watch --json',
    'log --json',
    'logs work --json',
  ];
  const shown = await Promise.all(commands.map((words) => box.tritium(...words.split(' '))));

  for (const { stdout, stderr } of [ran, daemon.output, ...shown]) {
    t.regex(stdout + stderr, /forged line/);
    t.notRegex(stdout + stderr, /[^\P{Cc}\n]/u);
  }
  t.notRegex(shown[0].stdout + shown[1].stdout, /^forged/m);
  t.is(JSON.parse(shown[2].stdout).runs[0].failure.message, odd);
  t.is(JSON.parse(shown[5].stdout).launches[0].text, odd);
});

test("on a terminal, a stage's log keeps only its colours and its progress bars", (t) => {
  t.is(
    printableOutput('\x1b[1;31mred\x1b[0m\r\x1b[K50%\t\x1b]0;title\x07\x9b2J\n'),
    '\x1b[1;31mred\x1b[0m\r\x1b[K50%\t?]0;title??2J\n',
  );
});
