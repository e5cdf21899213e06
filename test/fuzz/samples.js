/** Sound inputs that use most keys, for the property tests to spoil. */
import { parse } from 'yaml';

export const PLAN_TEXT = `name: tune
budget: {wall: 8h, grace: 60s, deadline: 2027-01-05T18:00:00Z}
inputs: [src/, data/train.jsonl]
holdout: [test.txt]
env: {SEED: 7}
services:
  gym: {run: "gym --port {{port}}", ready: /identity, timeout: 90s}
stages:
  prepare: &usual {run: prepare, retries: 2, limit: 3h}
  train:
    <<: *usual
    each: {step: [64, 128]}
    run: [train, "{{step}}", "{{gym}}"]
    uses: [gym]
    keep: [work/checkpoints/]
    outputs: ["work/dev-{{step}}.json"]
  choose:
    select: {among: train, highest: score, provided: {figure: loss, baseline: "train[64]", at_most_above: 0.1}}
    outputs: [choice.json]
  test:
    run: score test.txt '{{choose.step}}'
    slurm: {partition: gpu, memory: 64G, time: "08:00:00"}
    outputs: [{path: result, atomic: true}]
`;
export const PLAN = parse(PLAN_TEXT, { merge: true });

export const CONFIG = {
  ...{ model_dir: 'model', corpus: 'a.json', evaluation_corpus: 'b.json', teacher: 'live' },
  ...{ checkpoint_dir: 'checkpoints', report: 'report.json', artifact: 'model.gguf' },
  ...{ seq_len: 8, steps: 40, checkpoint_every: 10, shuffle_seed: 1, adam: { lr: 0.001 } },
  growth: { intermediate_size: 8, seed: 1 },
  quantiser: { kind: 'ladder', bits: 3.5 },
  schedule: { warmup_steps: 4, decay: 'cosine' },
  budget: { wall: '8h', deadline: '2027-01-05T18:00:00Z' },
  distributed: { devices: [0, 1] },
  slurm: { partition: 'gpu', time: '2h' },
};

export function requestsFor(submission, run) {
  return [
    { verb: 'submit', submission, environment: { LANG: 'C' }, fresh: true },
    { verb: 'amend', run, submission, reason: 'why', keep: ['train'], secrets: {} },
    { verb: 'discard', run },
    { verb: 'follow', run, after: 0 },
    { verb: 'halt', run, outcome: 'paused' },
    { verb: 'attest', run },
    { verb: 'export', run, evidence: false, include: [], omit: [], ancestors: [], left_out: [] },
    { verb: 'supersede', folder: submission.folder, reason: 'why' },
    { verb: 'rotate', retire: 'key', reason: 'why' },
  ].map((request) => ({ id: 'request', ...request }));
}
