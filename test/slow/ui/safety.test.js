import { execFileSync } from 'node:child_process';
import * as fs from 'node:fs';
import { join } from 'node:path';
import test from 'ava';
import { say, stopped, waitFor } from '../../support/plans.js';
import { Sandbox, until } from '../../support/sandbox.js';
import { startUi } from '../../support/ui.js';

const SECRET = 'correct-horse-battery';
const TOKEN = `hf_${'aB3dE6gH9j'.repeat(4)}`;
const PEM_LINE = 'MIIEvQIBADANBgkqhkiG9w0BAQEFAASCBKcwggSjAgEAAoIBAQC7VJTUt9Us8cKj';
const [HOLDOUT, IN_DOTENV, UNNAMED] = ['the-held-out-answer', 'the-database-word', 'the-unnamed-diary'];
const MARKUP = '<img src=x onerror=alert(1)></script><b id=marked>';
const TABS = ['', '/logs', '/sources', '/outputs', '/events'];

const TRAIN = [
  'echo "whole $MY_SECRET"',
  String.raw`printf 'coloured %s\033[1m%s\n' "$(echo $MY_SECRET | cut -c-9)" "$(echo $MY_SECRET | cut -c10-)"`,
  'cat ../credentials',
  'cat markup.txt',
  'cat reports.jsonl >> "$TRITIUM_EVENTS"',
  'mkdir out; echo "$MY_SECRET" > out/config; touch "out/$(tr -d / < markup.txt)"',
  `printf 'half %s' "$(echo $MY_SECRET | cut -c-13)"`,
  waitFor('../go'),
  'echo $MY_SECRET | cut -c14-',
].join('\n');

const REPORTS = [
  { type: 'progress', done: 1, total: 2, unit: MARKUP },
  { type: 'params', values: { [MARKUP]: MARKUP } },
  ...[1, 2].map((step) => ({ type: 'metric', step, values: { [MARKUP]: step } })),
];

/** One home for all tests: a run that is under way with everything that must not be shown, and one that copied it. */
test.before(async (t) => {
  const box = new Sandbox({ teardown: (action) => (t.context.remove = action) });
  box.env.MY_SECRET = SECRET;
  box.write('plain/plan.yaml', {
    name: 'plain',
    stages: { a: { run: 'echo first' }, b: { run: 'cat ../markup; exit 1' } },
  });
  box.write('markup', MARKUP);
  await box.tritium('run', 'plain/plan.yaml');
  const keys = join(box.home, 'keys');
  const keyPath = join(keys, fs.readdirSync(keys)[0]);
  const key = fs.readFileSync(keyPath, 'utf8').trim();
  box.write(
    'credentials',
    `${TOKEN}\n${key}\n-----BEGIN PRIVATE KEY-----\n${PEM_LINE}\n${PEM_LINE}\n-----END PRIVATE KEY-----\n`,
  );
  const files = {
    'train.py': `print("${MARKUP}")\n`,
    'markup.txt': `${MARKUP}\n`,
    'reports.jsonl': REPORTS.map((line) => `${JSON.stringify(line)}\n`).join(''),
    '.env': `WORD=${IN_DOTENV}\n`,
    'login.py': `login("${TOKEN}")\n`,
    'pasted.py': `word = "${SECRET}"\n`,
    'backup.txt': key,
    'test/answers.txt': HOLDOUT,
    'answers-copy.txt': HOLDOUT,
  };
  for (const [name, text] of Object.entries({ ...files, 'diary.txt': UNNAMED }))
    box.write(`tune/${name}`, text);
  box.write('tune/code/main.py', '');
  fs.symlinkSync('../test/answers.txt', box.path('tune/code/link.txt'));
  box.write('tune/plan.yaml', {
    name: 'tune',
    secrets: ['MY_SECRET'],
    inputs: [...Object.keys(files).filter((name) => !name.startsWith('test/')), 'code/'],
    holdout: ['test/'],
    stages: {
      train: { run: TRAIN, outputs: ['out'] },
      dev: {
        each: { seed: [1, 2] },
        run: `echo '{"loss": {{seed}}}' > dev{{seed}}.json`,
        outputs: ['dev{{seed}}.json'],
      },
      choose: { select: { among: 'dev', lowest: 'loss' }, outputs: ['choice.json'] },
      score: { run: 'true', inputs: ['test/'] },
    },
  });
  const { id } = await box.json('run', 'tune/plan.yaml', '--detach');
  const log = box.path('tune/.tritium', id, '1/output.log');
  await until(
    () =>
      fs.existsSync(log) &&
      fs.readFileSync(log, 'utf8').includes('half') &&
      box.status(id).stages[0].progress,
  );
  box.write('other/plan.yaml', {
    name: 'other',
    inputs: ['data.txt'],
    stages: { a: { run: say({ type: 'metric', loss: 1 }) } },
  });
  box.write('other/data.txt', HOLDOUT);
  await box.json('run', 'other/plan.yaml');
  const hidden = [SECRET, SECRET.slice(0, 13), TOKEN, PEM_LINE, HOLDOUT, IN_DOTENV, UNNAMED, key.slice(-40)];
  Object.assign(t.context, { box, id, keyPath, hidden, sources: Object.keys(files), ui: await startUi(box) });
});

test.after.always((t) => t.context.remove?.());

/** Asks for each path as a page and as JSON. */
async function bothForms(ui, paths) {
  const all = paths.flatMap((path) => [path, `/api${path}`]);
  return Promise.all(all.map(async (path) => ({ path, ...(await ui.ask(path)) })));
}

function everyView({ id, sources }) {
  return [
    '/',
    '/?members=true',
    `/compare?run=${id}&run=other&run=plain`,
    `/compare?run=other&run=${id}`,
    ...[id, 'plain', 'other'].flatMap((run) => TABS.map((tab) => `/runs/${run}${tab}`)),
    `/runs/${id}/events?type=all`,
    `/runs/${id}/logs?launch=1`,
    ...[...sources, 'code/link.txt'].map((path) => `/runs/${id}/sources?path=${path}`),
    '/runs/other/sources?path=data.txt',
  ];
}

function checkNothingShown(t, answers, expected = 200) {
  for (const { path, status, body } of answers) {
    t.is(status, expected, path);
    t.deepEqual(
      t.context.hidden.filter((text) => body.includes(text)),
      [],
      path,
    );
  }
}

test.serial('every route needs the token, from the link or a header', async (t) => {
  const { ui, id } = t.context;
  const paths = [
    ...everyView(t.context),
    '/api',
    '/api/stream',
    `/api/runs/${id}/verify`,
    '/assets/none.js',
    '/none',
  ];
  const wrong = '0'.repeat(ui.token.length);

  for (const path of paths) t.is((await ui.ask(path, { headers: {} })).status, 401, path);
  for (const [path, headers, method] of [
    [`/?token=${wrong}`, {}],
    ['/?token=', {}],
    [`/?token=${ui.token.slice(0, -1)}`, {}],
    ['/', { cookie: `tritium-${ui.port}=${ui.token}` }],
    ['/', { authorization: `Bearer ${wrong}` }],
    [`/api/runs/${id}/verify`, {}, 'POST'],
  ]) {
    const refused = await ui.ask(path, { headers, method });
    t.is(refused.status, 401, path);
    t.false('set-cookie' in refused.headers || refused.body.includes(ui.token));
  }

  t.regex(ui.url, /^http:\/\/127\.0\.0\.1:\d+\/\?token=[\da-f]{48}$/);
  const { status, headers, body } = await ui.ask(`/?token=${ui.token}`, { headers: {} });
  t.is(status, 200);
  t.false(body.includes(ui.token));
  t.false('set-cookie' in headers);
  const asBrowser = (path) => ui.ask(path, { headers: { accept: 'text/html' } });
  const locked = await Promise.all(['/none', ...everyView(t.context)].map(asBrowser));
  t.is(new Set(locked.map((each) => `${each.status} ${each.body}`)).size, 1);
  t.is(locked[0].status, 401);
  t.false(locked[0].body.includes(id));
  t.regex(
    headers['content-security-policy'],
    /^default-src 'none'; script-src 'self'; .*frame-ancestors 'none'/,
  );
  t.notRegex(headers['content-security-policy'], /unsafe|\*|https?:/);
  t.is(headers['x-content-type-options'], 'nosniff');
  t.deepEqual(await ui.json(`/runs/${id}/verify`), { state: 'unasked' });
});

test.serial('it listens on loopback, and refuses a foreign Host or page even with the token', async (t) => {
  const { ui, id } = t.context;
  const statusWith = async (headers, path = '/', method = 'GET') =>
    (await ui.ask(path, { method, headers: { authorization: `Bearer ${ui.token}`, ...headers } })).status;

  const listening = fs
    .readFileSync('/proc/net/tcp', 'utf8')
    .match(new RegExp(`\\w{8}(?=:${ui.port.toString(16).padStart(4, '0')} 0{8}:0{4} 0A)`, 'gi'));
  t.deepEqual(listening, ['0100007F']);
  for (const host of [
    'example.test',
    `example.test:${ui.port}`,
    '127.0.0.1.example.test',
    'localhost@example.test',
    '192.0.2.1',
  ])
    t.is(await statusWith({ host }), 403, host);
  for (const host of ['localhost:9000', `[::1]:${ui.port}`, 'LOCALHOST'])
    t.is(await statusWith({ host }), 200, host);
  t.is(await statusWith({ origin: 'http://127.0.0.1:1' }, `/api/runs/${id}/verify`, 'POST'), 403);
  t.is(await statusWith({ 'sec-fetch-site': 'same-site', 'sec-fetch-mode': 'no-cors' }, '/api'), 403);
  t.is(await statusWith({ 'sec-fetch-site': 'cross-site', 'sec-fetch-mode': 'navigate' }), 200);
});

test.serial('a path that the ledger does not name is refused', async (t) => {
  const { ui, box, id, keyPath } = t.context;
  const outside = [
    'diary.txt',
    '../tune/diary.txt',
    box.path('tune/diary.txt'),
    keyPath,
    '../../home/ledger.db',
    'test/',
    'train.py/../diary.txt',
    'out/config',
    'train.py\0',
  ];
  const paths = [
    ...outside.flatMap((path) =>
      ['sources', 'outputs'].map((tab) => `/runs/${id}/${tab}?path=${encodeURIComponent(path)}`),
    ),
    `/runs/${id}/logs?launch=99`,
    `/runs/${encodeURIComponent(box.path('tune'))}`,
    '/runs/..%2F..%2Fhome/logs',
    '/assets/../../package.json',
    '/assets/%2e%2e/package.json',
    keyPath,
  ];

  checkNothingShown(t, await bothForms(ui, paths), 404);
  checkNothingShown(
    t,
    await bothForms(ui, [`/runs/${id}/logs?launch=../..`, `/runs/${id}?at=x`, '/runs/%E0%A4']),
    400,
  );
});

test.serial('no view shows a secret, a holdout or the key, and no search or offset finds one', async (t) => {
  const { ui, id, sources } = t.context;

  checkNothingShown(t, await bothForms(ui, everyView(t.context)));

  const { lines, bytes } = await ui.json(`/runs/${id}/logs`);
  t.deepEqual(
    lines.map(({ text }) => text),
    ['whole ***', 'coloured ***', ...Array(5).fill('***'), '-----END PRIVATE KEY-----', MARKUP, 'half '],
  );
  for (let before = 0; before <= bytes; before += 7) {
    const earlier = await ui.json(`/runs/${id}/logs?before=${before}`);
    const shown = JSON.stringify(earlier.lines);
    t.false(t.context.hidden.some((text) => shown.includes(text)));
    t.is(
      earlier.lines.length,
      lines.slice(1).filter(({ offset }) => offset <= before).length + Number(before === bytes),
    );
  }
  for (const q of ['horse', 'hf_aB3', 'MIIE'])
    t.deepEqual((await ui.json(`/runs/${id}/logs?q=${q}`)).lines, []);
  const opened = await Promise.all(
    [...sources, 'code/link.txt'].map((path) => ui.json(`/runs/${id}/sources?path=${path}`)),
  );
  t.deepEqual(Object.fromEntries(opened.map(({ file }) => [file.path, file.reason])), {
    'train.py': null,
    'markup.txt': null,
    'reports.jsonl': null,
    '.env': 'secret',
    'login.py': 'secret',
    'pasted.py': 'secret',
    'backup.txt': 'secret',
    'test/answers.txt': 'holdout',
    'answers-copy.txt': 'holdout',
    'code/link.txt': 'holdout',
  });
  t.true(opened.every(({ file }) => (file.reason === 'secret') === (file.digest === null)));
});

test.serial('markup from a stage stays text, and its secrets stay hidden once the run is over', async (t) => {
  const { ui, box, id } = t.context;
  const live = await bothForms(ui, everyView(t.context));
  box.write('go', '');
  await stopped(box, id);
  const echoed = [
    `/?q=${encodeURIComponent(MARKUP)}`,
    `/?sort=${encodeURIComponent(MARKUP)}`,
    `/runs/${id}/logs?q=${encodeURIComponent(MARKUP)}`,
  ];
  const over = await bothForms(ui, [...everyView(t.context), ...echoed, `/runs/${id}/outputs?path=out`]);

  checkNothingShown(t, over);
  const pages = [...live, ...over, ...(await bothForms(ui, [`/runs/${encodeURIComponent(MARKUP)}`]))].filter(
    ({ path }) => !path.startsWith('/api'),
  );
  for (const { path, body } of pages) t.notRegex(body, /<img src=x|<b id=marked/, path);
  const showing = new Set(
    pages.filter(({ body }) => body.includes('&#60;img src=x')).map(({ path }) => path),
  );
  const expected = [
    '/',
    `/runs/${id}`,
    '/runs/plain',
    `/runs/${id}/logs`,
    `/runs/${id}/events?type=all`,
    `/runs/${id}/sources?path=train.py`,
    `/runs/${id}/outputs?path=out`,
  ];
  t.deepEqual(
    expected.filter((path) => !showing.has(path)),
    [],
  );
  for (const { path, headers } of over)
    t.regex(headers['content-type'], path.startsWith('/api') ? /^application\/json/ : /^text\/html/);
});

test.serial('a log that was replaced by a link or a pipe is not read', async (t) => {
  const { ui, box } = t.context;
  const folder = box.path('plain/.tritium', box.status('plain').id, '2');
  const [log, diary] = [join(folder, 'output.log'), box.path('tune/diary.txt')];
  box.write('elsewhere/output.log', UNNAMED);
  const replacements = [
    () => fs.symlinkSync(diary, log),
    () => fs.linkSync(diary, log),
    () => execFileSync('mkfifo', [log]),
    () => {
      fs.rmSync(folder, { recursive: true });
      fs.symlinkSync(box.path('elsewhere'), folder);
    },
  ];

  for (const replace of replacements) {
    fs.rmSync(log);
    replace();
    checkNothingShown(t, await bothForms(ui, ['/runs/plain', '/runs/plain/logs']));
    t.regex(
      (await ui.json('/runs/plain/logs')).problem,
      /is a link, has another hard link, or is no regular file/,
    );
  }
});
