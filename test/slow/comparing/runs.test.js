// One home with three variants, a failed run and a sweep, as `runs`, completion and the report show it.
import ava from 'ava';
import { say } from '../../support/plans.js';
import { Sandbox } from '../../support/sandbox.js';
import { chartsOf, sectionOf, textOf } from '../../views/report/pages.js';

const test = ava.serial;
const LOSSES = { '1e-2': 0.9, '1e-3': 0.25, '1e-4': 10 };
let box;

const report = (value) => `echo '{"type":"metric","step":1,"loss":'${value}'}' >> "$TRITIUM_EVENTS"`;
const list = async (...args) => (await box.json('runs', ...args)).runs;
const names = async (...args) => (await list(...args)).map(({ name }) => name);

test.before(async () => {
  box = new Sandbox({ teardown: () => undefined });
  const cases = Object.entries(LOSSES).map(([lr, loss]) => `${lr}) l=${loss};;`);
  const run = `case {{lr}} in ${cases.join(' ')} *) exit 1;; esac; ${report('$l')}; ${say({ type: 'params', values: { width: 8 } })}`;
  box.write('plan.yaml', { params: { lr: '1' }, stages: { train: { run } } });
  for (const [index, lr] of Object.keys(LOSSES).entries())
    await box.json('run', 'plan.yaml', '--set', `lr=${lr}`, '--as', `v${index}`);
  await box.tritium('run', 'plan.yaml', '--as', 'broken');
  box.write('sub/plan.yaml', {
    name: 'sweep',
    stages: {
      train: {
        each: { depth: [1, 2, 3] },
        optional: true,
        run: `${report('{{depth}}')}; [ {{depth}} != 1 ]`,
      },
      score: {
        each: { depth: [1, 2, 3] },
        needs: ['train[{{depth}}]'],
        run: `echo '{"elo": '$((100 / {{depth}}))'}' > {{depth}}.json`,
        outputs: ['{{depth}}.json'],
      },
      choose: { select: { among: 'score', highest: 'elo' }, outputs: ['choice.json'] },
    },
  });
  await box.json('run', 'sub/plan.yaml');
});
test.after.always(() => box.remove());

test('runs are sorted and filtered by their parameters and last metrics, with totals of all that match', async (t) => {
  const { runs, totals } = await box.json('runs', '--sort', 'loss', '--limit', '2');

  t.like(runs, [{ name: 'v1', state: 'completed' }, { name: 'v0' }, undefined]);
  t.deepEqual([runs[0].params, runs[0].metrics], [{ lr: 0.001, width: 8 }, { loss: 0.25 }]);
  const spent = (await box.json('status')).runs.reduce((sum, { budget }) => sum + budget.spent_seconds, 0);
  t.like(totals, { runs: 5, seconds: Number(spent.toFixed(3)) });
  t.deepEqual(await names('--sort', '-loss'), ['v2', 'sweep', 'v0', 'v1', 'broken']);
  t.deepEqual(await names('--where', 'lr<0.01', '--where', 'loss<1', '--since', '1h'), ['v1']);
  t.deepEqual(await names('sub', 'v[02]'), ['sweep', 'v2', 'v0']);
  t.deepEqual(await names('--state', 'failed', '--sort', 'loss'), ['broken']);
  t.deepEqual(await names('--since', '2999-01-01'), []);
  const csv = await box.tritium('runs', 'v', '--csv', '--columns', 'name,lr,loss', '--sort', 'lr');
  t.is(csv.stdout, 'name,lr,loss\r\nv2,0.0001,10\r\nv1,0.001,0.25\r\nv0,0.01,0.9\r\n');
  const { stdout } = await box.tritium('runs', 'v');
  t.regex(stdout, /^ID +NAME +STATE +DATE +lr +loss +TIME\n\w{16} +v2 +completed .* 1e-4 +10 +\S+s\n/);
});

test("a sweep's row is its chosen member's, and --members gives each its own", async (t) => {
  const [whole] = await list('sweep');
  const members = await list('sweep', '--members', '--sort', '-elo');

  t.deepEqual([whole.chosen, whole.params, whole.metrics], ['train[2]', { depth: 2 }, { loss: 2, elo: 50 }]);
  t.deepEqual(
    members.map(({ member, state, params, metrics }) => [member, state, params, metrics]),
    [
      ['train[2]', 'completed', { depth: 2 }, { loss: 2, elo: 50 }],
      ['train[3]', 'completed', { depth: 3 }, { loss: 3, elo: 33 }],
      ['train[1]', 'failed', { depth: 1 }, { loss: 1 }],
    ],
  );
});

test('a mistyped key or state gets a suggestion, and the shell completes both', async (t) => {
  const [key, state] = [
    await box.tritium('runs', '--sort', 'los'),
    await box.tritium('runs', '--state', 'faild'),
  ];
  const complete = async (...typed) => (await box.tritium('complete', '--', ...typed)).stdout;

  t.deepEqual([key.status, state.status], [2, 2]);
  t.regex(key.stderr + state.stderr, /did you mean loss\?\n.*did you mean failed\?/);
  t.is(await complete('runs', '--sort', 'lr,-lo'), 'words\nlr,-loss\t\n');
  t.is(await complete('runs', '--state', 'ex'), 'words\nexhausted\t\n');
  t.is(await complete('diff', 'v0', 'br'), 'words\nbroken\tfailed\n');
});

test('the report ranks runs in rows with their parameters, and draws them in that order', async (t) => {
  const ranked = async (...flags) => {
    await box.json('report', 'broken', 'v0', 'v1', 'v2', '--no-evidence', ...flags);
    const body = /<table class="ranking">.*?<tbody>(.*?)<\/tbody>/s.exec(box.read('report.html'))[1];
    const rows = body.split('</tr>').slice(0, -1);
    return rows.map((row) =>
      [/class="key[^>]*>(\w+)/.exec(row)[1], /class="param">([^<]*)/.exec(row)[1]].join(' '),
    );
  };

  t.deepEqual(await ranked(), ['v1 1e-3', 'v0 1e-2', 'v2 1e-4', 'broken 1']);
  const page = box.read('report.html');
  t.deepEqual(
    chartsOf(sectionOf(page, 'metrics'))[0].lines.map(({ label }) => label),
    ['v1', 'v0', 'v2'],
  );
  t.regex(textOf(sectionOf(page, 'differences')), /width 8 v1 v0 v2 – broken/);
  t.deepEqual(await ranked('--sort', '-lr'), ['broken 1', 'v0 1e-2', 'v1 1e-3', 'v2 1e-4']);
});
