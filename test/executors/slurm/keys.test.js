import test from 'ava';
import { affectedStages } from '../../../dist/scheduler/amendment.js';
import { frozen } from '../../plan/support.js';

const run = 'x';
const NOTHING = {
  partition: null,
  account: null,
  nodes: 1,
  cpus: null,
  memory: null,
  gpus: null,
  gpu_type: null,
  time_ms: null,
  args: [],
};

test("a stage's keys replace the plan's one by one, and `false` keeps it local", (t) => {
  const { stages } = frozen({
    slurm: { partition: 'gpu', account: 1234, gpus: 1, time: '2h' },
    stages: {
      a: { run },
      b: { run, gpus: 4, slurm: { memory: '64gb', nodes: 2 } },
      c: { run, slurm: false },
    },
  });

  const shared = { ...NOTHING, partition: 'gpu', account: '1234', gpus: 1, time_ms: 7_200_000 };
  t.deepEqual(stages[0].slurm, shared);
  t.deepEqual(stages[1].slurm, { ...shared, gpus: 4, memory: '64G', nodes: 2 });
  t.false('slurm' in stages[2]);
});

const REFUSED = [
  [{ slurm: { partiton: 'gpu' } }, /stages\.a\.slurm\.partiton: unknown key; did you mean partition\?/],
  [{ slurm: 'gpu' }, /must be a map such as/],
  [{ slurm: { memory: 64 } }, /a size with its unit/],
  [{ slurm: { time: '30s' } }, /at least 1m/],
  [{ slurm: { args: ['-J', 'mine'] } }, /-J is not one long option/],
  [{ slurm: { args: ['--time=0'] } }, /write `time` under `slurm`/],
  [{ slurm: { args: ['--arr=1-9'] } }, /--array would change/],
  [{ slurm: { args: ['--requeue'] } }, /--requeue would change/],
  [{ gpus: 1, slurm: { args: ['--gres=gpu:2'] } }, /both ask for devices/],
  [{ slurm: true, uses: ['gym'] }, /stages\.a\.uses: a service listens only on the daemon's machine/],
];

for (const [stage, message] of REFUSED) {
  test(`${JSON.stringify(stage)} is refused`, (t) => {
    t.throws(() => frozen({ services: { gym: { run } }, stages: { a: { run, ...stage } } }), { message });
  });
}

test('options that only begin like ours are let through', (t) => {
  const args = ['--mem-per-cpu=2G', '--time-min=30', '--exclusive', '--nodelist=n1', '--qos=high'];

  t.deepEqual(frozen({ stages: { a: { run, slurm: { args } } } }).stages[0].slurm.args, args);
});

test('an amendment of where a job runs resets nothing, and one of its width resets it', (t) => {
  const plan = (slurm) => frozen({ slurm, stages: { a: { run } } });
  const undisturbed = { changedInputs: new Set(), alteredStages: new Set() };
  const reset = (slurm) => affectedStages(plan({ partition: 'a' }), plan(slurm), undisturbed);

  t.deepEqual([{ partition: 'b', time: '1h' }, false, { nodes: 2 }, { gpus: 2 }].map(reset), [
    [],
    [],
    ['a'],
    ['a'],
  ]);
});
