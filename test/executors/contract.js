/** What every executor promises the daemon. Each test runs real commands through the interface alone. */
import { readFileSync } from 'node:fs';
import test from 'ava';
import { Executors, findExecutor } from '../../dist/executors/index.js';
import { systemClock } from '../../dist/platform/clock.js';
import { launchFiles } from '../../dist/platform/run-folder.js';
import { waitFor } from '../support/plans.js';
import { isAlive, Sandbox, until } from '../support/sandbox.js';

const STATES = ['queued', 'running', 'ended'];
/** Notes its own process and its guard, once its traps are set. */
const SAY_STARTED = 'echo $$ $PPID >> starts';
let runs = 0;

/** `variables` are what a submitter needs to reach the executor. */
export function testExecutor(name, variables = {}) {
  const executor = findExecutor(name);

  function givenLaunch(t) {
    const box = new Sandbox(t);
    const run = { folder: box.work, id: `contract${process.pid}x${++runs}` };
    const environment = { PATH: process.env.PATH, LC_SANDBOX: box.root, ...variables };
    /** Each handle is another daemon's. */
    const attach = () => {
      const handle = new Executors({ clock: systemClock, log: t.log }).attach(
        { run, launch: 1, environment },
        name,
      );
      t.teardown(() => handle.detach());
      return handle;
    };
    const start = (command, { allowanceMs = 600_000, graceMs = 60_000 } = {}) => {
      const handle = attach();
      handle.prepare();
      const order = { run: command, check: null, outputs: [], locks: [], whileLocked: null };
      const marked = { ...environment, TRITIUM_LAUNCH: `${run.id}-1`, GREETING: 'hello' };
      const limits = { now: systemClock(), allowanceMs, graceMs };
      handle.start({ ...order, environment: marked }, limits, executor.planKey?.freeze({}));
      return handle;
    };
    const started = async () => (await until(() => box.lines('starts')[0])).split(' ').map(Number);
    return { box, run, attach, start, started };
  }

  /** Observes, and stops if asked to, as a runner does. Returns the last observation and every state that was seen. */
  async function untilGone(handle, { stop = false } = {}) {
    const states = new Set();
    return until(() => {
      if (stop) handle.stop(60_000);
      const seen = handle.observe();
      states.add(seen.state);
      return ['ended', 'lost'].includes(seen.state) && { ...seen, states: [...states] };
    });
  }

  test(`${name} runs a command once, in the run's folder, and reports its exit`, async (t) => {
    const { box, run, start, started } = givenLaunch(t);
    const handle = start(`${SAY_STARTED}; ${waitFor('go')}; echo $GREETING; exit 3`);
    await started();
    t.like(handle.observe(), { state: 'running', exit: null });

    box.write('go', '');

    const { state, exit, job, states } = await untilGone(handle);
    t.like({ state, exit }, { state: 'ended', exit: { cause: 'exit', code: 3 } });
    t.deepEqual(
      states,
      STATES.filter((each) => states.includes(each)),
    );
    t.is(job?.start !== undefined, executor.capabilities.queues || executor.capabilities.ownClock);
    t.is(readFileSync(launchFiles(run, 1).log, 'utf8'), 'hello\n');
    t.is(box.lines('starts').length, 1);
  });

  test(`${name} lets another daemon stop a launch, which gets its grace`, async (t) => {
    const { box, run, attach, start, started } = givenLaunch(t);
    const saving = `trap 'sleep 0.3; echo saved > saved; exit 0' TERM`;
    start(`${saving}; ${SAY_STARTED}; while :; do sleep 0.1 & wait $!; done`).detach();
    await started();
    t.true(executor.mayBeRunning(run, 1));
    const handle = attach();

    t.like(await untilGone(handle, { stop: true }), { state: 'ended', exit: { cause: 'stopped' } });

    t.is(box.read('saved'), 'saved\n');
    t.is(await handle.release(), 0);
    t.false(executor.mayBeRunning(run, 1));
  });

  test(`${name} ends a launch at its allowance, with no daemon there`, async (t) => {
    const { attach, start, started } = givenLaunch(t);
    const first = start(`trap '' TERM; ${SAY_STARTED}; sleep 600`, { allowanceMs: 4000, graceMs: 200 });
    // The next daemon would withdraw a submission that is still under way.
    const [command] = await started();
    first.detach();

    t.like(await untilGone(attach()), { state: 'ended', exit: { cause: 'deadline' } });

    t.false(isAlive(command));
  });

  test(`${name} reports a launch whose guard was killed as lost, and leaves nothing of it`, async (t) => {
    const { start, started } = givenLaunch(t);
    const handle = start(`${SAY_STARTED}; exec sleep 600`);
    const [command, guard] = await started();

    process.kill(guard, 'SIGKILL');

    t.like(await untilGone(handle), { state: 'lost', exit: null });
    await handle.release();
    t.false(isAlive(command));
  });

  test(`${name} reports a launch that its daemon never started as lost`, async (t) => {
    const { attach } = givenLaunch(t);
    const first = attach();
    first.prepare();

    first.detach();

    t.like(await untilGone(attach()), { state: 'lost', exit: null });
  });

  test(`${name} refuses to use a launch's number twice`, async (t) => {
    const { attach, start } = givenLaunch(t);
    await untilGone(start('true'));

    t.like(
      t.throws(() => attach().prepare()),
      { kind: 'altered' },
    );
  });
}
