import { createHash } from 'node:crypto';
import * as fs from 'node:fs';
import { join } from 'node:path';
import test from 'ava';
import Database from 'better-sqlite3';
import { flipByte, given, say, stopped, waitFor } from '../../support/plans.js';
import { Sandbox, until } from '../../support/sandbox.js';
import { startUi } from '../../support/ui.js';

const loss = (step, value) => say({ type: 'metric', step, loss: value });
const names = (rows) => rows.map(({ name }) => name);

/** Waits until the stream names the run after `act`, and then until the run's answer passes `check`. */
async function announced({ ui, changes }, id, act, check) {
  const seen = changes.length;
  await act();
  await until(() => changes.slice(seen).some(({ runs }) => runs === 'all' || runs.includes(id)), 'a change');
  return until(async () => {
    const answer = await ui.json(`/runs/${id}`);
    return check(answer) && answer;
  }, String(check));
}

test('it follows a home from before its ledger exists, through a crash and a resume, and back in time', async (t) => {
  const train = `[ -e go2 ] || { ${loss(1, 5)}; ${waitFor('go1')}; ${loss(2, 4)}; ${waitFor('go2')}; }; ${loss(3, 3)}; echo done > model`;
  const box = given(t, { name: 'tune', stages: { train: { run: train, gpus: 1, outputs: ['model'] } } });
  box.write('second/plan.yaml', { name: 'second', stages: { a: { run: 'true', gpus: 1 } } });
  box.env.CUDA_VISIBLE_DEVICES = '3';
  const ui = await startUi(box);
  const live = { ui, changes: await ui.follow() };
  t.like(await ui.json('/'), { in_home: 0, overview: { daemon: false, ledger_problem: null } });
  t.false(fs.existsSync(box.home));

  const { id } = await box.json('run', 'plan.yaml', '--detach');
  const first = await until(
    async () => (await ui.json(`/runs/${id}`)).curves.length > 0 && ui.json(`/runs/${id}`),
  );
  await box.json('run', 'second/plan.yaml', '--detach');
  await until(() => box.status('second').waiting);
  const { overview } = await ui.json('/');
  t.like(overview, { daemon: true, gpus: [{ gpu: '3', run: id, stage: 'train' }], needing_attention: 0 });
  t.deepEqual(
    [names(overview.running), overview.waiting.map(({ reason }) => reason)],
    [['tune'], ['stage a is waiting for 1 GPU']],
  );
  const grown = await announced(
    live,
    id,
    () => box.write('go1', ''),
    ({ curves }) => curves[0].x.length > 1,
  );
  t.like(grown.curves, [{ metric: 'loss', x: [1, 2], y: [5, 4] }]);

  await announced(
    live,
    id,
    () => box.killDaemon(),
    ({ status }) => status.unattended,
  );
  await announced(
    live,
    id,
    () => box.kill(({ inLaunch, isGuard }) => inLaunch || isGuard),
    ({ status }) => status.state === 'interrupted',
  );
  const crashed = (await ui.json('/')).overview;
  t.like(crashed, { daemon: false, needing_attention: 2 });
  t.deepEqual(crashed.gpus, []);
  const { command } = crashed.attention.find(({ row }) => row.id === id).steps[0];
  t.is(command, `tritium run ${box.path('plan.yaml')}`);
  t.regex((await ui.ask(`/runs/${id}`)).body, /has not been resumed/);

  box.write('go2', '');
  const done = await announced(
    live,
    id,
    () => box.tritium(...command.split(' ').slice(1)),
    ({ status }) => status.state === 'completed',
  );
  t.deepEqual(done.curves[0].y, [5, 4, 3]);
  t.notRegex((await ui.ask(`/runs/${id}`)).body, /has not been resumed/);
  const past = await ui.json(`/runs/${id}?at=${first.last}`);
  const { forecast, ...asItWas } = (await box.json('status', id, '--at', String(first.last))).runs[0];
  t.deepEqual(
    [past.status, past.forecast, past.curves[0].y, past.at.seq],
    [asItWas, forecast, [5], first.last],
  );
  for (const { seq } of box.events().filter(({ run }) => run === id))
    t.is((await ui.ask(`/runs/${id}?at=${seq}`)).status, 200, `at ${seq}`);
  const listed = (await ui.json(`/runs/${id}/events?type=stage.`)).events.map(({ seq }) => seq);
  t.deepEqual(
    listed.reverse(),
    box
      .events()
      .filter(({ run, type }) => run === id && type.startsWith('stage.'))
      .map(({ seq }) => seq),
  );
});

test('it compares, sorts, traces and verifies without a daemon, changes nothing, and shows tampering', async (t) => {
  const train = `${loss(1, 8)}; echo '{"type": "metric", "step": 2, "loss": {{lr}}{{seed}}}' >> "$TRITIUM_EVENTS"; echo {{lr}}{{seed}} > model{{seed}}`;
  const stages = { train: { each: { seed: [1, 2] }, run: train, outputs: ['model{{seed}}'] } };
  const box = given(t, { params: { lr: 1 }, inputs: ['train.py'], stages }, { 'train.py': 'same\nold\n' });
  const low = (await box.json('run', 'plan.yaml', '--as', 'low')).id;
  box.write('train.py', 'same\nnew\n');
  const high = (await box.json('run', 'plan.yaml', '--as', 'high', '--set', 'lr=3')).id;
  box.write('user.yaml', {
    name: 'user',
    inputs: ['runs/high/model1'],
    stages: { a: { run: 'echo 1 > score', outputs: ['score'] } },
  });
  await box.json('run', 'user.yaml');
  await box.killDaemon('SIGTERM');
  const ledger = join(box.home, 'ledger.db');
  const fingerprint = () => createHash('sha256').update(fs.readFileSync(ledger)).digest('hex');
  const [ui, before] = [await startUi(box), fingerprint()];

  t.deepEqual(names((await ui.json('/?sort=-loss')).rows), ['high', 'low', 'user']);
  t.deepEqual(names((await ui.json(`/?q=${encodeURIComponent('lr > 2 COMPLETED')}`)).rows), ['high']);
  t.deepEqual(names((await ui.json('/?state=failed')).rows), []);
  t.regex((await ui.json('/?sort=los')).problem, /^no run has .* "los"; did you mean loss/);
  const members = (await ui.json('/?members=true&q=train&sort=loss')).rows.map(({ key }) => key);
  t.deepEqual(
    members,
    [low, high].flatMap((id) => [`${id}:train[1]`, `${id}:train[2]`]),
  );
  const compared = await ui.json(
    `/compare?${members.map((key) => `run=${encodeURIComponent(key)}`).join('&')}&smoothing=0.5&param=lr`,
  );
  // With a weight of a half, the second point counts twice as much as the first.
  t.deepEqual(
    compared.curves.map(({ y }) => y),
    [11, 12, 31, 32].map((last) => [8, (8 + 2 * last) / 3]),
  );
  t.deepEqual(compared.params, [
    { name: 'lr', values: ['1', '1', '3', '3'] },
    { name: 'seed', values: ['1', '2', '1', '2'] },
  ]);
  t.deepEqual(
    compared.scatter.points.map(({ x, y }) => [x, y]),
    [
      [1, 11],
      [1, 12],
      [3, 31],
      [3, 32],
    ],
  );
  t.regex(compared.sources[0].changes[0].patch, /\n same\n-old\n\+new\n$/);
  const ofLaunch = (type) =>
    box
      .events(type)
      .filter(({ run, data }) => run === low && data.launch === 2)
      .map(({ at }) => at);
  const byTime = await ui.json(`/compare?run=${encodeURIComponent(members[1])}&x=time`);
  t.deepEqual(
    byTime.curves[0].x,
    ofLaunch('stage.metric').map((at) => at - ofLaunch('launch.started')[0]),
  );
  t.is((await ui.json(`/runs/${low}/sources?path=train.py`)).file.text, 'same\nold\n');
  const lineage = await until(async () => (await ui.json('/runs/user/outputs')).chosen.lineage);
  t.deepEqual(
    lineage.steps.map(({ run_name, stage }) => `${run_name} ${stage}`),
    ['user a', 'high train[1]'],
  );
  await until(async () => (await ui.json('/runs/high/outputs?path=model1')).chosen.lineage);
  t.regex((await ui.ask('/runs/high/outputs?path=model1')).body, /It is an input of <a [^>]*>user</);

  const states = await ui.verify(low);
  t.like([states[0], states.at(-1)], [{ state: 'running' }, { state: 'done', verification: { ok: true } }]);
  flipByte(box.path('runs/low/model2'));
  t.like((await ui.verify(low)).at(-1).verification, { ok: false, problems: [{ subject: 'output' }] });
  t.deepEqual(
    (await ui.json(`/runs/${low}/outputs`)).outputs.map(({ altered }) => altered),
    [false, true],
  );
  t.like((await ui.json('/')).overview.attention, [
    { row: { id: low, altered: true }, steps: [{ command: 'tritium verify --run low' }] },
  ]);
  t.is(fingerprint(), before);
  t.false(box.processes().some(({ command }) => command.includes('tritiumd')));

  const db = new Database(ledger);
  db.exec('DROP TRIGGER events_refuse_delete; DELETE FROM events WHERE seq = (SELECT max(seq) FROM events)');
  db.close();
  t.regex(
    await until(async () => (await ui.json('/')).overview.ledger_problem),
    /ledger\.db .* it ends at event/,
  );
  ui.child.kill('SIGINT');
  t.like(await ui.done, { status: 0 });
});

test('with no daemon, an output that changes shows unasked, and one that is only touched does not', async (t) => {
  const run = 'mkdir out; for name in same edited gone out/a; do echo 1 > $name; done; truncate -s 65M large';
  const outputs = ['same', 'edited', 'gone', 'out', 'large'];
  const box = given(t, { name: 'ended', stages: { train: { run, outputs } } });
  await box.json('run', 'plan.yaml');
  await box.killDaemon('SIGTERM');
  const ui = await startUi(box);
  const changesOnce = (count) =>
    until(async () => {
      const { changed } = await ui.json('/runs/ended');
      return changed.length === count && Object.fromEntries(changed.map((each) => [each.path, each.altered]));
    });
  const touch = (name) => fs.utimesSync(box.path(name), new Date(), new Date());

  ['same', 'out/a', 'large'].forEach(touch);
  box.write('out/.DS_Store', '');
  t.deepEqual(await changesOnce(1), { large: false });
  t.true((await ui.verify('ended')).at(-1).verification.ok);
  t.deepEqual(await changesOnce(0), {});

  flipByte(box.path('edited'));
  fs.rmSync(box.path('gone'));
  box.write('out/added', '2');
  fs.appendFileSync(box.path('large'), '3');
  t.deepEqual(await changesOnce(4), { edited: true, gone: true, out: true, large: true });
  t.deepEqual(await ui.json('/runs/ended/verify'), { state: 'unasked' });
});

test('a long history is sampled at first, then exact, and a long log is paged and searched', async (t) => {
  const [steps, spike, lines] = [30_000, 12_345, 150_000];
  const reports = Array.from({ length: steps }, (_, step) => ({
    type: 'metric',
    step,
    loss: step === spike ? 99 : step % 7,
  }));
  const run = String.raw`cat reports >> "$TRITIUM_EVENTS"; seq -f 'line %.0f of the log' ${lines}; cat bar; printf '\r\033[32m100%%\033[0m\r\nlast'`;
  const files = {
    reports: reports.map((line) => `${JSON.stringify(line)}\n`).join(''),
    bar: '\r 50%|###'.repeat(300_000),
  };
  const box = given(t, { stages: { train: { run } } }, files);
  const { id } = await box.json('run', 'plan.yaml', '--detach');
  await stopped(box, id);
  const ui = await startUi(box);

  const changes = await ui.follow();
  const sampled = await ui.json(`/runs/${id}`);
  t.true(sampled.share_read < 1 && sampled.curves[0].reported < steps / 2);
  t.is(sampled.curves[0].x.at(-1), steps - 1);
  await until(async () => (await ui.json(`/runs/${id}`)).share_read === 1);
  await until(() => changes.some(({ runs }) => runs !== 'all' && runs.includes(id)), 'news of the reading');
  const [whole] = (await ui.json(`/runs/${id}`)).curves;
  t.true(whole.x.length < steps / 5);
  t.deepEqual(
    [whole.reported, whole.x[0], whole.x.at(-1), whole.y[whole.x.indexOf(spike)]],
    [steps, 0, steps - 1, 99],
  );
  const [zoomed] = (await ui.json(`/runs/${id}?from=1000&to=1999`)).curves;
  t.is(zoomed.x.filter((x) => x >= 1000 && x <= 1999).length, 1000);
  const late = box.events('stage.metric').find(({ data }) => data.step === 25_000).seq;
  t.like(await ui.json(`/runs/${id}?at=${late}`), {
    status: { stages: [{ state: 'running', metrics: { loss: 25_000 % 7 } }] },
  });

  const texts = (answer) => answer.lines.map(({ text }) => text);
  const end = await ui.json(`/runs/${id}/logs`);
  t.deepEqual(texts(end).slice(-3), [`line ${lines} of the log`, '100%', 'last']);
  const earlier = texts(await ui.json(`/runs/${id}/logs?before=${end.earlier}`));
  t.is(earlier.at(-1), `line ${lines - (end.lines.length - 2)} of the log`);
  const found = await ui.json(`/runs/${id}/logs?q=000+OF`);
  t.deepEqual(
    [texts(found), found.earlier],
    [Array.from({ length: 150 }, (_, index) => `line ${index + 1}000 of the log`), null],
  );
});

test('a port that is taken, an empty host and a weak token are refused with a remedy', async (t) => {
  const box = new Sandbox(t);
  const token = 'a-token-of-my-own-choosing';
  const ui = await startUi(box, { env: { TRITIUM_UI_TOKEN: token } });

  const taken = await box.tritium('ui', '--port', String(ui.port));
  const empty = await box.tritium('ui', '--host', '');
  const weak = await box.start(['ui'], { env: { TRITIUM_UI_TOKEN: 'short' } }).done;

  t.is(ui.token, token);
  t.deepEqual([taken.status, empty.status, weak.status], [5, 2, 2]);
  t.regex(taken.stderr, /is in use; choose another --port/);
  t.regex(weak.stderr, /openssl rand/);
});
