// The `secrets` key, and tokens in plans. Every value here is made up.
import { readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join, relative } from 'node:path';
import test from 'ava';
import { maskedCommand } from '../../../dist/plan/credentials.js';
import { Home } from '../../../dist/platform/home.js';
import { secretValues } from '../../../dist/platform/secrets.js';
import { html } from '../../../dist/views/report/html.js';
import { pausedEarlier } from '../../support/earlier-release.js';
import { given, run, say, sha256, started, stopped, waitFor } from '../../support/plans.js';
import { until } from '../../support/sandbox.js';

const SECRET = 'open-sesame-and-no-prefix';
const TOKEN = `hf_${'aBcDeFgHiJkLmNoPq'.repeat(2)}`;

function filesHolding(box, value) {
  return readdirSync(box.root, { recursive: true, withFileTypes: true })
    .filter((entry) => entry.isFile())
    .map((entry) => join(entry.parentPath, entry.name))
    .filter((path) => readFileSync(path).includes(value))
    .map((path) => relative(box.root, path));
}

const spooling = (line) => `echo "${line.replaceAll('"', '\\"')}" >> "$TRITIUM_EVENTS"`;

test('a secret reaches stages and services, is masked in all that is shown, and is in no file afterwards', async (t) => {
  const answer = `require("http").createServer((_, to) => to.end("key " + process.env.PASS)).listen({{port}}, "127.0.0.1")`;
  const script = [
    'echo "using $PASS and $OTHER"',
    spooling('{"type": "record", "kind": "config", "data": {"key": "$PASS", "other": "$OTHER"}}'),
    spooling('$PASS is no JSON'),
    `echo >> starts; ${waitFor('go')}`,
    spooling('{"type": "refusal", "kind": "input", "message": "$PASS was refused"}'),
    'exit 1',
  ].join('\n');
  const box = given(t, {
    secrets: ['PASS'],
    services: { gym: { run: ['node', '-e', answer], ready: '/' } },
    stages: { train: { run: script, uses: ['gym'] } },
  });
  Object.assign(box.env, { PASS: SECRET, OTHER: TOKEN });
  const id = await started(box);
  delete box.env.PASS;
  writeFileSync(join(box.home, 'settings.yaml'), `hook: {run: cat > ${box.path('facts')}}`);

  t.is((await box.tritium('logs', id, 'train')).stdout, 'using *** and ***\n');
  t.is((await box.json('logs', id, 'train')).launches[0].text, 'using *** and ***\n');
  t.deepEqual(
    filesHolding(box, SECRET).filter((path) => !path.startsWith('work/.tritium/')),
    [],
  );

  box.write('go', '');
  await until(() => box.events('hook.ended').length > 0);
  await box.json('report', id, '--output', 'page.html');
  await box.json('audit', 'export', id, '--evidence', '--output', 'bundle');

  t.is(
    box.reading((reader) => reader.blob(box.events('service.ready')[0].data.answer)),
    'key ***',
  );
  t.deepEqual(box.events('stage.record')[0].data.data, { key: '***', other: '***' });
  t.regex(JSON.parse(box.read('facts')).text, /\*\*\* was refused/);
  t.regex(box.read('page.html'), /using \*+ and \*\*\*/);
  t.regex((await box.tritium('logs', id, 'train')).stdout, /^using \*+ and \*\*\*\n/);
  t.deepEqual(filesHolding(box, SECRET.slice(0, 9)), []);
  t.deepEqual(
    filesHolding(box, TOKEN).filter((path) => !path.startsWith('work/.tritium/')),
    [],
  );
});

test('the log of a failed launch is masked while the attempt goes on', async (t) => {
  const script = `echo "using $PASS"; [ -e tried ] || { touch tried; exit 1; }; ${waitFor('go')}`;
  const box = given(t, { secrets: ['PASS'], stages: { train: { run: script, retries: 1 } } });

  const { output, done } = box.start(['run', 'plan.yaml'], { env: { PASS: SECRET } });
  await until(() => output.stderr.includes('| using'));
  box.write('go', '');

  t.regex((await done).stderr, /\| using \*\*\*\n/);
});

test('a run with a secret resumes by itself after a power cut', async (t) => {
  const script = `echo >> starts; ${waitFor('go')}; printf %s "$PASS" | sha256sum > digest`;
  const box = given(t, { secrets: ['PASS'], stages: { train: { run: script } } });
  box.env.PASS = SECRET;
  await started(box);
  delete box.env.PASS;
  await box.killEverything();
  t.deepEqual(filesHolding(box, SECRET), []);
  box.write('go', '');

  await box.daemon();

  t.like(await stopped(box), { state: 'completed' });
  t.is(`sha256:${box.read('digest').slice(0, 64)}`, sha256(SECRET));
});

test('a token in a plan, or a secret that is not set, is refused before anything is stored', async (t) => {
  const box = given(t, '');
  const stages = 'stages: {train: {run: "true"}}';
  box.env.PASS = SECRET;

  for (const [plan, message] of [
    [`env: {HF_TOKEN: ${TOKEN}}\n${stages}`, /plan.yaml:1:17: .* `secrets: \[NAME\]`/],
    [`${stages}\n# was ${TOKEN}`, /plan.yaml:2:7: /],
    [`stages: {train: {run: "git clone https://me:${SECRET}@example.org"}}`, /plan.yaml:1:45: /],
    [`secrets: PASS\nstages: {train: {run: login ${SECRET}}}`, /plan.yaml:2:29: /],
    [`secrets: PASS\nenv: {PASS: x}\n${stages}`, /env.PASS: is among the `secrets`/],
  ]) {
    box.write('plan.yaml', plan);
    for (const command of ['check', 'run']) {
      const { status, stdout, stderr } = await box.tritium(command, 'plan.yaml', '--json');
      t.is(status, 2);
      t.regex(stderr, message);
      t.false([TOKEN, SECRET].some((value) => (stdout + stderr).includes(value)));
    }
  }
  box.write('plan.yaml', `secrets: [PASS, UNSET]\n${stages}`);
  t.regex((await run(box)).stderr, /`secrets` has UNSET, which is not set here; export it/);
  t.deepEqual(box.events('run.created'), []);
  t.deepEqual([...filesHolding(box, TOKEN), ...filesHolding(box, SECRET)], []);
});

test('a token in the commands and variables of an earlier release is masked for showing', (t) => {
  const hex = '0123456789abcdef'.repeat(2);

  t.deepEqual(maskedCommand(['train', '--api-key', hex, TOKEN]), ['train', '--api-key', '***', '***']);
  t.is(html`<code>${`train --token ${TOKEN}`}</code>`.text, '<code>train --token ***</code>');
});

test('a run that was frozen with a token takes no other, and moves that to `secrets` at no cost', async (t) => {
  const box = pausedEarlier(t);
  const plan = box.read('plan.yaml');
  await box.start(['run', 'plan.yaml', '--detach'], { env: { HOLD: '1' } }).done;
  await box.json('pause', '.');

  box.write('plan.yaml', `${plan}# ${TOKEN}\n`.replace('1h', '2h'));
  t.like(await box.tritium('amend', '.', '--reason', 'time'), { status: 2 });

  box.write('plan.yaml', plan.replace(/env: .*/, 'secrets: [SERVICE_TOKEN]'));
  t.deepEqual((await box.json('amend', '.', '--reason', 'hide it')).reset, []);
  t.regex((await run(box)).stderr, /SERVICE_TOKEN, which is not set/);
  box.env.SERVICE_TOKEN = SECRET;
  t.like(await box.json('run', 'plan.yaml'), {
    state: 'completed',
    stages: [{ launches: 1 }, { state: 'sealed' }],
  });
});

test('an amendment that writes the value of a secret into the plan is refused', async (t) => {
  const plan = (word) => `secrets: [PASS]\nstages: {train: {run: echo ${word}}}`;
  const box = given(t, plan('one'));
  box.env.PASS = 'the-value-that-the-daemon-saw';
  await box.json('run', 'plan.yaml');
  box.env.PASS = SECRET;
  box.write('plan.yaml', plan(SECRET));

  for (const flags of [['--dry-run'], ['--reason', 'log in']]) {
    const { status, stdout, stderr } = await box.tritium('amend', '.', ...flags);
    t.is(status, 2);
    t.regex(stderr, /plan.yaml:2:28: this looks like a token/);
    t.false((stdout + stderr).includes(SECRET));
  }
  t.deepEqual(filesHolding(box, SECRET), ['work/plan.yaml']);
});

test('an export withholds the files that hold a secret, during the attempt and after it', async (t) => {
  const saved = {
    type: 'checkpoint',
    step: 1,
    files: [{ path: 'kept/args', digest: sha256(`\0${SECRET}`) }],
  };
  const dots = (count) => `head -c ${count} /dev/zero | tr '\\0' .`;
  const stages = {
    // In `long`, the value is far from both ends, and lies across two reads.
    log: {
      run: `mkdir out; echo "key=$PASS" | tee train.log; echo 0.5 > out/score
        { ${dots((2 << 20) - 5)}; echo "$PASS"; ${dots(2 << 20)}; } > out/long
        { head -c 3000000 /dev/zero; echo "$PASS"; } > out/binary`,
      outputs: ['train.log', 'out'],
    },
    train: {
      run: `mkdir -p kept; printf '\\0%s' "$PASS" > kept/args; ${say(saved)}; ${waitFor('go')}`,
      keep: ['kept'],
    },
  };
  const files = { 'src/login.py': `login("${SECRET}")`, 'src/train.py': 'the code' };
  const box = given(t, { secrets: ['PASS'], inputs: ['src'], stages }, files);
  await box.start(['run', 'plan.yaml', '--detach'], { env: { PASS: SECRET } }).done;
  await until(() => box.events('checkpoint.saved').length > 0);
  const exported = (name, ...flags) =>
    box.json('audit', 'export', '.', '--evidence', '--output', name, ...flags);
  const paths = (listed) => listed.map(({ path }) => path).sort();
  const holding = ['kept/args', 'out/binary', 'out/long', 'src/login.py', 'train.log'];

  t.deepEqual(paths((await exported('during')).withheld), holding);
  box.write('go', '');
  const { id } = await stopped(box);
  await until(() => secretValues(new Home(box.home), id).length === 0);
  const after = await exported('after');

  t.deepEqual(paths(after.withheld), holding);
  t.deepEqual(paths(after.files), ['out/score', 'src/train.py']);
  t.deepEqual(
    filesHolding(box, SECRET).sort(),
    holding.map((path) => `work/${path}`),
  );
  t.like(await box.tritium('verify', 'after'), { status: 0 });
  await exported('named', '--include', 'train.log');
  t.true(box.read('named').includes(`key=${SECRET}`));
});
