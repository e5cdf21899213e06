// Keeps many runs going at once on the real binaries while their daemon is killed at random, and then checks that
// nothing was lost or done twice. It prints its counts as JSON.
//   node scripts/soak.js [--minutes 20] [--runs 50]
import { randomInt } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { isDeepStrictEqual, parseArgs } from 'node:util';
import { Client, LedgerReader, planSubmission } from '../dist/index.js';
import { Sandbox, TRITIUMD, until } from '../test/support/sandbox.js';

const STAGES = ['first', 'second', 'third'];
const STEPS = [1, 2, 3, 4];
const PATIENCE_MS = 300_000;

const { values: flags } = parseArgs({
  options: { minutes: { type: 'string', default: '20' }, runs: { type: 'string', default: '50' } },
});

/** Each stage notes its start outside the ledger, reports its steps, and adds its name to what it was given. */
function planOf(stepSeconds) {
  const report = `echo "{\\"type\\":\\"metric\\",\\"step\\":$step,\\"loss\\":1}" >> "$TRITIUM_EVENTS"`;
  const stage = (name, index) => ({
    run: `echo ${name} >> starts; for step in ${STEPS.join(' ')}; do sleep ${stepSeconds}; ${report}; done; { cat ${STAGES[index - 1] ?? 'data'}; echo ${name}; } > ${name}`,
    outputs: [name],
  });
  return {
    budget: '1h',
    inputs: ['data'],
    stages: STAGES.map((name, index) => ({ name, ...stage(name, index) })),
  };
}

class Soak {
  /** Each run that a daemon acknowledged. */
  runs = [];
  kills = 0;
  /** The events of each run, as they were first read. */
  #seen = new Map();
  #seq = 0;
  #folders = 0;

  constructor(box) {
    this.box = box;
    this.reader = new LedgerReader({ home: box.home });
  }

  /** Starts one run after another, and leaves their recovery to the daemons. */
  async keepRunning(endAt) {
    const { box } = this;
    await sleep(randomInt(5000));
    do {
      const [name, stepSeconds] = [`run-${++this.#folders}`, randomInt(500, 4000) / 1000];
      box.write(`${name}/data`, `${name}\n`);
      const plan = planSubmission(box.write(`${name}/plan.yaml`, planOf(stepSeconds)));
      const { id } = (await new Client().submit(plan)).status;
      this.runs.push({ id, name, stepSeconds });
      await until(() => this.#outcomeOf(id), `the end of run ${id}`, PATIENCE_MS);
    } while (Date.now() < endAt);
  }

  async keepKilling(endAt) {
    for (await sleep(randomInt(8000)); Date.now() < endAt; await sleep(randomInt(8000))) {
      this.kills += await this.box.killDaemon();
      await sleep(randomInt(2000));
      // It leaves at once if a client has started another. Nothing waits for it, so a kill may meet it as it starts.
      this.box.spawn(process.execPath, [TRITIUMD]);
    }
  }

  read() {
    for (const event of this.reader.events({ after: this.#seq })) {
      if (!this.#seen.has(event.run)) this.#seen.set(event.run, []);
      this.#seen.get(event.run).push(event);
      this.#seq = event.seq;
    }
  }

  problemsOf({ id, name, stepSeconds }) {
    const [events, status] = [[...this.reader.events({ run: id })], this.reader.statusOf(id)];
    const dataOf = (wanted) => events.flatMap(({ type, data }) => (type === wanted ? [data] : []));
    const holds = {
      'it completed': status.state === 'completed',
      'each stage started once': isDeepStrictEqual(this.box.lines(`${name}/starts`), STAGES),
      'each stage was sealed once': isDeepStrictEqual(
        dataOf('stage.sealed').map(({ stage }) => stage),
        STAGES,
      ),
      'each report counts once': isDeepStrictEqual(
        dataOf('stage.metric').map(({ step }) => step),
        STAGES.flatMap(() => STEPS),
      ),
      'its result is whole': isDeepStrictEqual(this.box.lines(`${name}/${STAGES.at(-1)}`), [name, ...STAGES]),
      'its time was charged': status.budget.spent_seconds >= STAGES.length * STEPS.length * stepSeconds,
      'what was read of it is still there': isDeepStrictEqual(events, this.#seen.get(id)),
    };
    return Object.keys(holds).flatMap((claim) =>
      holds[claim] ? [] : `run ${id}: it is not so that ${claim}`,
    );
  }

  count(type) {
    return [...this.#seen.values()].flat().filter((event) => (type ?? event.type) === event.type).length;
  }

  #outcomeOf(id) {
    const { type, data } = this.#seen.get(id)?.at(-1) ?? {};
    return type === 'attempt.ended' && data.outcome;
  }
}

async function soakIn(box) {
  // A client hands its own environment to a daemon that it starts.
  Object.assign(process.env, { TRITIUM_HOME: box.home, TRITIUM_ANCHORS: '', LC_SANDBOX: box.root });
  await box.daemon();
  const [soak, endAt] = [new Soak(box), Date.now() + Number(flags.minutes) * 60_000];
  const reading = setInterval(() => soak.read(), 200);
  const lanes = Array.from({ length: Number(flags.runs) }, () => soak.keepRunning(endAt));
  const ended = await Promise.allSettled([...lanes, soak.keepKilling(endAt)]);
  clearInterval(reading);
  soak.read();

  const problems = [
    ...ended.flatMap(({ reason }) => reason?.message ?? []),
    ...soak.runs.flatMap((run) => soak.problemsOf(run)),
  ];
  if (soak.count('run.created') !== soak.runs.length)
    problems.push('the ledger has other runs than were acknowledged');
  if (soak.kills === 0) problems.push('no daemon was killed');
  const verified = await box.tritium('verify');
  if (verified.status !== 0)
    problems.push(`verify exited ${verified.status}: ${verified.stdout}${verified.stderr}`);
  const counts = {
    events: soak.count(),
    sealed: soak.count('stage.sealed'),
    adopted: soak.count('launch.adopted'),
  };
  soak.reader.close();
  return {
    minutes: Number(flags.minutes),
    at_once: lanes.length,
    runs: soak.runs.length,
    kills: soak.kills,
    ...counts,
    problems,
  };
}

const box = new Sandbox({ teardown() {} });
for (const signal of ['SIGINT', 'SIGTERM'])
  process.on(signal, () => box.remove().finally(() => process.exit(7)));
try {
  const report = await soakIn(box);
  console.log(JSON.stringify(report, null, 2));
  process.exitCode = report.problems.length > 0 ? 1 : 0;
} finally {
  await box.remove();
}
