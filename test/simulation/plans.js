/** Random plans, as a user would write them, and the results that their stages must come to. */
import { hash } from 'node:crypto';

export const INPUT = 'data.txt';
export const HOLDOUT = 'test.txt';
export const SPARE_INPUT = 'spare.txt';
/** Only the last stage has it. */
export const LATE_INPUT = 'late.txt';
export const TAMPERING = ' ';
const CHOICE = 'choice.json';

export const digestOf = (text) => `sha256:${hash('sha256', text)}`;
export const fileOf = (output) => (output.endsWith('.json') ? output : `${output}/part.json`);

/** It depends on the stage's version, the input and all that the stage needs, so stale work shows. */
export function resultOf(disk, folder, { input, name, version, needs }) {
  const read = (path) => disk.find(`${folder}/${path}`)?.text.trim();
  const used = needs.filter((path) => path !== CHOICE).sort();
  const of = hash('md5', [name, version, input, ...used.map(fileOf).map(read)].join());
  return JSON.stringify({ score: parseInt(of.slice(0, 3), 16), of });
}

function randomStage(random, name, earlier, { hasService, hasBudget, selects }) {
  const stage = { run: ['work', '1'], needs: earlier.filter(() => random.chance(0.6)) };
  stage.outputs = [!selects && random.chance(0.3) ? `out/${name}` : `${name}.json`];
  if (random.chance(0.3)) {
    Object.assign(stage, { run: ['work', '1', `kept-${name}`], keep: [`kept-${name}`] });
    if (random.chance(0.7)) stage.keep_checkpoints = random.between(1, 2);
  }
  if (random.chance(0.25)) stage.limit = `${random.between(1500, 6000)}ms`;
  else if (name === 'a') stage.stall = '2s';
  if (random.chance(0.4)) stage.retries = random.between(1, 2);
  if (hasBudget && random.chance(0.15)) stage.reserve = `${random.between(50, 300)}ms`;
  if (random.chance(0.2)) stage.gpus = 1;
  if (!selects && earlier.length === 0 && random.chance(0.1)) stage.every_attempt = true;
  if (!stage.keep && !stage.every_attempt) stage.reuse = true;
  if (hasService && random.chance(0.6)) stage.uses = ['gym'];
  return stage;
}

/** Makes the first stage one that often fails, and may. The second then often just follows it, and so runs without it. */
function makeOptional(random, { a, b }) {
  Object.assign(a, { optional: true, env: { FLAKY: '1' } });
  if (b && random.chance(0.6)) delete b.needs;
}

export function randomPlan(random, wall) {
  const [hasService, selects] = [random.chance(0.15), random.chance(0.03)];
  const plan = { inputs: [INPUT], parallel: random.between(1, 3), stages: {} };
  if (random.chance(0.1)) plan.inputs.push(SPARE_INPUT);
  if (random.chance(0.7)) plan.budget = { wall: `${random.between(1000, 30_000)}ms` };
  if (random.chance(0.12))
    plan.budget = { ...plan.budget, deadline: new Date(wall + random.between(1000, 60_000)).toISOString() };
  if (hasService) {
    plan.services = { gym: { run: ['serve', '{{port}}'], timeout: '2s' } };
    if (random.chance(0.5)) plan.services.gym.ready = '/';
  }
  for (const name of ['a', 'b', 'c'].slice(0, selects ? 2 : random.pick([1, 1, 1, 1, 2, 2, 3]))) {
    const options = { hasService, hasBudget: plan.budget?.wall, selects };
    plan.stages[name] = randomStage(random, name, Object.keys(plan.stages), options);
  }
  if (plan.stages.b) Object.values(plan.stages).at(-1).inputs = [LATE_INPUT];
  if (random.chance(selects ? 0.5 : 0.12)) makeOptional(random, plan.stages);
  if (!selects) return plan;
  plan.holdout = [HOLDOUT];
  plan.stages.choose = { select: { among: ['a', 'b'], highest: 'score' }, outputs: [CHOICE] };
  plan.stages.test = { run: ['work', '1'], inputs: [HOLDOUT], outputs: ['test.json'] };
  return plan;
}

/** Makes most of a plan's stages jobs. Half of the plans gain a stage that needs no other, so that jobs overlap. */
export function moveToCluster(random, plan) {
  if (!plan.holdout && random.chance(0.5))
    plan.stages.d = { run: ['work', '1'], needs: [], outputs: ['d.json'] };
  for (const stage of Object.values(plan.stages))
    if (stage.run && !stage.uses && random.chance(0.8)) stage.slurm = { nodes: random.pick([1, 1, 2]) };
}
