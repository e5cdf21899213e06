import test from 'ava';
import { parseCondition, parseInstant } from '../../dist/client/run-query.js';
import { column, differingParams, KeyIndex, meets, sortRows } from '../../dist/projections/comparing/keys.js';
import { paramsOf, paramValue } from '../../dist/projections/comparing/params.js';
import { defaultOrder } from '../../dist/projections/comparing/ranking.js';
import { totalsOf } from '../../dist/projections/comparing/rows.js';
import { runsCsv } from '../../dist/views/comparing/csv.js';
import { runsTable } from '../../dist/views/comparing/table.js';
import { renderLine, widthOf } from '../../dist/views/screen.js';

function row(name, { given = {}, reported = {}, metrics = {}, ...rest } = {}) {
  return {
    ...{ id: Buffer.from(name).toString('hex').padEnd(16, '0').slice(0, 16), name, member: null },
    ...{ state: 'completed', closed: null, folder: '/work', recipe: null, startedAt: 0 },
    ...{ seconds: 90, gpuSeconds: 0, members: 0, chosen: null, goal: null },
    params: new Map(Object.entries({ ...given, ...reported })),
    given: new Set(Object.keys(given)),
    metrics: new Map(Object.entries(metrics)),
    ...rest,
  };
}

function listOf(rows, asked = []) {
  return { rows, asked, matching: rows.length, totals: totalsOf(rows), index: new KeyIndex(rows) };
}

const namesOf = (rows) => rows.map(({ name }) => name).join(' ');

test('typed text is a number only where nothing is lost', (t) => {
  const typed = [
    '1e-3',
    '-.5',
    '64',
    'True',
    '007',
    '0x10',
    '',
    '1e999',
    '12345678901234567890',
    '1,2',
    'NaN',
  ];

  t.deepEqual(typed.map(paramValue), [0.001, -0.5, 64, true, ...typed.slice(4)]);
});

test('a reported parameter replaces none that was given, and rounding is no contradiction', (t) => {
  const plan = { params: { engine: { ranks: 2 }, unset: null }, parameters: { lr: '1e-3', batch: '8' } };
  const train = {
    name: 'train',
    params: new Map(Object.entries({ lr: Math.fround(1e-3), batch: 64, seed: 0 })),
  };

  const { params, given } = paramsOf(plan, [train]);

  t.deepEqual(Object.fromEntries(params), {
    'engine.ranks': 2,
    lr: '1e-3',
    batch: '8',
    'train.batch': 64,
    seed: 0,
  });
  t.deepEqual([...given], ['engine.ranks', 'lr', 'batch']);
});

test('sorting is numeric, and missing values and NaN come last in both directions', (t) => {
  const losses = { nan: 'NaN', ten: 10, none: undefined, nine: 9, huge: 'Infinity', low: -1 };
  const rows = Object.entries(losses).map(([name, loss]) => row(name, { metrics: loss ? { loss } : {} }));
  const rates = ['1e-2', 'auto', '3e-4', '0.001'].map((lr) => row(lr, { given: { lr } }));
  const by = (key, isDescending = false) => ({ key, isDescending });
  const loss = { kind: 'metric', name: 'loss' };

  t.is(namesOf(sortRows(rows, [by(loss)])), 'low nine ten huge nan none');
  t.is(namesOf(sortRows(rows, [by(loss, true)])), 'huge ten nine low nan none');
  t.is(namesOf(sortRows(rows, [by(loss), by(column('name'), true)])), 'low nine ten huge none nan');
  t.is(namesOf(sortRows(rates, [by({ kind: 'param', name: 'lr' })])), '3e-4 0.001 1e-2 auto');
});

test('comparisons read numbers, text, times and shared names, and refuse what they cannot read', (t) => {
  const rows = [
    row('a', { given: { lr: '1e-3', loss: 'mse', name: 'x' }, metrics: { loss: 0.5 } }),
    row('b', { reported: { lr: Math.fround(0.01), loss: 'l1' }, metrics: { loss: 'NaN' }, seconds: 7200 }),
    row('c'),
  ];
  const index = new KeyIndex(rows);
  const where = (text) => {
    const condition = parseCondition(text, (name, _flag, wantsNumber) => index.find(name, wantsNumber), 0);
    return namesOf(rows.filter((each) => meets(each, condition)));
  };
  const expected = {
    ...{ 'lr<0.01': 'a', 'lr <= 1e-2': 'a b', 'lr==0.001': 'a', 'lr!=0.001': 'b', 'time>1h': 'b' },
    ...{ 'loss<1': 'a', "loss='l1'": 'b', 'metric.loss=NaN': 'b', 'name=c': 'c', 'params.name=x': 'a' },
  };

  t.deepEqual(Object.fromEntries(Object.keys(expected).map((text) => [text, where(text)])), expected);
  for (const text of ['lr', 'lr<', '<1', 'lr=>1', 'lr<0,01', 'lr=1 and loss=mse'])
    t.throws(
      () => where(text),
      { message: /^--where ".*" (is no comparison|needs a number|has several)/ },
      text,
    );
});

test('a time is a span or a local date, and an impossible one is refused', (t) => {
  const now = new Date(2026, 2, 10, 15, 30).getTime();
  const instant = (text) => parseInstant(text, '--since', now);

  t.deepEqual(
    ['90m', '1w', 'yesterday', '2026-03-01', '2026-03-01 14:00', '2026-03-01T14:00Z'].map(instant),
    [
      now - 5_400_000,
      now - 604_800_000,
      ...[new Date(2026, 2, 9), new Date(2026, 2, 1), new Date(2026, 2, 1, 14)].map(Number),
      Date.UTC(2026, 2, 1, 14),
    ],
  );
  for (const text of ['', '5', '2026-02-31', '2026-13-01', '01/02/2026', '2026-03-01 25:00'])
    t.throws(() => instant(text), { message: /is not a time/ }, text);
});

test('the parameters that differ leave out the equal, the repeated and the merely unreported', (t) => {
  const rows = [1, 2].map((n) => {
    const reported = {
      optim: `o${n}`,
      learning_rate: n / 1000,
      warmup: 10 * n,
      fp16: true,
      output_dir: `/${n}`,
    };
    return row(`r${n}`, { given: { seed: '0', lr: `${n}e-3` }, reported: { ...reported, [`only${n}`]: n } });
  });

  t.deepEqual(differingParams(rows), ['lr', 'warmup', 'optim']);
  const campaigns = [{ steps: 8 }, { steps: 8, clip: 1 }].map((given) =>
    row('c', { given, recipe: 'campaign' }),
  );
  t.deepEqual(differingParams([...rows, ...campaigns]), ['lr', 'warmup', 'clip', 'optim']);
});

test("runs are ranked by their selection's score, else by validation, and never by a test set", (t) => {
  const order = (metrics, rest) => {
    const found = defaultOrder([row('a', { metrics, ...rest }), row('b', { metrics, ...rest })]);
    return found && `${found.isDescending ? '-' : ''}${found.key.name}`;
  };

  t.is(order({ loss: 1, 'val/acc': 1 }), '-val/acc');
  t.is(order({ test_accuracy: 1, loss: 1 }), 'loss');
  t.is(order({ eval_loss: 1, elo: 1 }, { goal: { metric: 'elo', isHighest: true } }), '-elo');
  t.is(order({ elo: 1 }), undefined);
});

test('a table fits any screen, keeps what was asked for, and prints no control character', (t) => {
  const rows = Array.from({ length: 30 }, (_, n) => {
    const given = {
      lr: `${n}e-4`,
      'モデル\x1b[2J': `${'長い'.repeat(20)}\n${n}`,
      wd: String(n),
      seed: String(-n),
    };
    return row(`run-${n}\x07`, { given, metrics: { loss: n, odd: n / 7 }, gpuSeconds: 1800 });
  });
  const list = listOf(rows, [{ kind: 'metric', name: 'odd' }]);

  for (const columns of [40, 80, 200]) {
    const lines = runsTable(list, { columns, rows: 24 });
    const text = lines.map((line) => renderLine(line, false));

    t.true(lines.length <= 22 && lines.every((line) => widthOf(line) <= columns), text.join('\n'));
    t.regex(text[0], /NAME +STATE .*odd/);
    t.notRegex(text.join(''), /\p{Cc}/u);
    t.is(text.at(-1).startsWith('--all also shows'), columns < 200);
    t.true(text.some((line) => line.startsWith('30 runs: 45m00s, 15.00 GPU-hours.')));
  }
});

test('the CSV runs no formula, keeps negative numbers, and tells shared names apart', (t) => {
  const given = { '=cmd': '@SUM(A1)', shift: '-0.5', loss: 'a;b', time: 'é' };

  const [header, cells] = runsCsv(listOf([row('+a', { given, metrics: { loss: -2 } })])).split('\r\n');

  t.is(
    header,
    "\ufeffid,name,state,date,time,gpu_hours,folder,'=cmd,shift,param.loss,param.time,metric.loss",
  );
  t.is(cells, `2b61000000000000,'+a,completed,1970-01-01T00:00:00.000Z,90,0,/work,'@SUM(A1),-0.5,"a;b",é,-2`);
});
