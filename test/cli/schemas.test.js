/** The shipped JSON Schemas, under a validator that shares no code with zod. */
import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import Ajv from 'ajv';
import test from 'ava';
import { parse } from 'yaml';
import { schemaPath, SCHEMAS, schemaText } from '../../dist/cli/commands/schema.js';
import { planSubmission } from '../../dist/plan/load.js';
import { loadSettings } from '../../dist/protocol/settings.js';
import { parseCampaignConfig } from '../../dist/recipes/campaign/config/schema.js';
import { Sandbox } from '../support/sandbox.js';

const ROOT = join(import.meta.dirname, '../..');
const read = (path) => readFileSync(join(ROOT, path), 'utf8');
const shipped = (kind) => readFileSync(schemaPath(kind), 'utf8');
const ajv = new Ajv({ allowUnionTypes: true, keywords: ['patternErrorMessage'] });
const [isPlan, isCampaign, isSettings] = ['plan', 'campaign', 'settings'].map((kind) =>
  ajv.compile(JSON.parse(shipped(kind))),
);

const filesIn = (folder, ending) =>
  readdirSync(join(ROOT, folder), { recursive: true })
    .filter((name) => name.endsWith(ending))
    .map((name) => read(join(folder, name)));
const BLOCKS = [read('README.md'), ...filesIn('docs', '.md')].flatMap((page) =>
  [...page.matchAll(/^```(?:yaml|json)\n(.*?)^```/gms)].map(([, text]) => text),
);
const CONFIGS = BLOCKS.filter((text) => text.includes('"model_dir"'));

test('the shipped schemas are current; `npm run schemas` regenerates them', async (t) => {
  for (const kind of Object.keys(SCHEMAS)) t.is(shipped(kind), await schemaText(kind));
});

test('every key has a description', (t) => {
  const undescribed = [];
  for (const kind of Object.keys(SCHEMAS)) {
    JSON.parse(shipped(kind), (key, value) => {
      if (key === 'properties')
        undescribed.push(...Object.keys(value).filter((name) => !value[name].description));
      return value;
    });
  }
  t.deepEqual(undescribed, []);
});

test('the plans and configs of the examples and the docs are valid', (t) => {
  const plans = [...filesIn('examples', '.yaml'), ...BLOCKS].filter((text) => /^stages:/m.test(text));

  t.true(plans.length >= 6 && CONFIGS.length >= 1);
  for (const text of plans) t.true(isPlan(parse(text)), `${text}\n${ajv.errorsText(isPlan.errors)}`);
  for (const text of CONFIGS) t.true(isCampaign(JSON.parse(text)), ajv.errorsText(isCampaign.errors));
});

const STAGES = 'stages: {a: {run: x}}';
const PLANS = [
  [true, `budget: {wall: 1h 30m, grace: 250ms, deadline: 2027-01-05T18:00:00Z}\n${STAGES}`],
  [true, `budget: 1-12:00:00\nslurm: {account: 1234, memory: 64gb, args: --exclusive}\n${STAGES}`],
  [true, 'stages: [{name: größe, run: [echo, 1], outputs: out, env: {N: 1}, slurm: false}]'],
  [true, 'stages: {a: {run: x, each: {lr: [1e-4, true]}, outputs: [{path: "o{{lr}}", atomic: true}]}}'],
  [false, `budget: 720\n${STAGES}`],
  [false, `budget: {wall: soon}\n${STAGES}`],
  [false, `budgett: 1h\n${STAGES}`],
  [false, `slurm: {memory: 64}\n${STAGES}`],
  [false, 'stages: {a: {run: x, output: o}}'],
  [false, 'stages: {a: {run: x, retries: -1}}'],
  [false, 'stages: {a b: {run: x}}'],
  [false, 'stages: [{run: x}]'],
  [false, 'name: no stages'],
];

function accepts(check) {
  try {
    return Boolean(check());
  } catch (error) {
    if (error.kind !== 'input') throw error;
    return false;
  }
}

test('the schemas and tritium agree on short forms and on mistakes', (t) => {
  const box = new Sandbox(t);
  for (const [valid, text] of PLANS) {
    const verdicts = [isPlan(parse(text)), accepts(() => planSubmission(box.write('plan.yaml', text)))];
    t.deepEqual(verdicts, [valid, valid], text);
  }
  for (const [valid, change] of [
    [true, { growth: null, budget: '8h', slurm: true, distributed: { devices: [0, 1] } }],
    [false, { steps: '8' }],
    [false, { lr: 0.1 }],
    [false, { engine: 'cuda' }],
    [false, { shuffle_seed: -1 }],
    [false, { schedule: { warmup_steps: 0.1 } }],
    [false, { corpus: undefined }],
  ]) {
    const text = JSON.stringify({ ...JSON.parse(CONFIGS[0]), ...change });
    const verdicts = [isCampaign(JSON.parse(text)), accepts(() => parseCampaignConfig(text, 'config'))];
    t.deepEqual(verdicts, [valid, valid], text);
  }
  for (const [valid, text] of [
    [true, BLOCKS.find((block) => block.startsWith('hook:'))],
    [true, '$schema: s.json\nhook: {run: [say, done], on: failed, budget: 90%, limit: 5s}'],
    [false, 'hook: {run: say, on: [finished]}'],
    [false, 'hook: {run: say, budget: 0.9}'],
    [false, 'prometheus: {port: 70000}'],
  ]) {
    const verdicts = [isSettings(parse(text)), accepts(() => loadSettings(box.write('settings.yaml', text)))];
    t.deepEqual(verdicts, [valid, valid], text);
  }
});

test('`$schema` is accepted, and changes nothing that is frozen', (t) => {
  const box = new Sandbox(t);
  const frozen = (text) => planSubmission(box.write('plan.yaml', text)).plan;
  const [plan, config] = [`$schema: s.json\n${STAGES}`, CONFIGS[0].replace('{', '{"$schema": "s.json",')];

  t.true(isPlan(parse(plan)) && isCampaign(JSON.parse(config)));
  t.deepEqual(frozen(plan), frozen(STAGES));
  t.deepEqual(parseCampaignConfig(config, 'config'), parseCampaignConfig(CONFIGS[0], 'config'));
});

test('init writes a plan that runs and names its schema, and overwrites nothing', async (t) => {
  const box = new Sandbox(t);
  box.write('mine/plan.schema.json', 'my own');

  const { stdout } = await box.tritium('init', 'a new/folder');
  await box.json('init', 'mine');
  const { stages } = await box.json('run', 'a new/folder/plan.yaml');

  t.regex(stdout, /\n {2}tritium run 'a new\/folder\/plan.yaml'\n$/);
  t.like(stages[1], { state: 'sealed', progress: { done: 20, total: 20 }, metrics: { loss: 5 } });
  t.is(box.read('a new/folder/work/score-5.txt'), '20\n19\n18\n17\n16\n');
  const [, schema] = /^# yaml-language-server: \$schema=(.*)/.exec(box.read('a new/folder/plan.yaml'));
  t.is(box.read(`a new/folder/${schema}`), (await box.tritium('schema', 'plan')).stdout);
  t.is(box.read('mine/plan.schema.json'), 'my own');
  box.write('mine/plan.yaml', 'my own');
  t.like(await box.tritium('init', 'mine'), { status: 2 });
  t.is(box.read('mine/plan.yaml'), 'my own');
});
