// The report and the validation of a campaign on two GPUs, from events made by hand.
import test from 'ava';
import { campaignRules } from '../../../../dist/recipes/campaign/rules/index.js';
import { crashedAndResumed, event, historyOf, PARAMS } from './history.js';

const ENGINE = { name: 'torch', device: 'cuda', distributed: { nodes: 1, ranks_per_node: 2 } };
const MODEL = { device_name: 'Test GPU', total_memory_bytes: 100 };
const SAMPLE = { nvml_used: 10, free: 80, total: 100, used: 4, used_peak: 8, reserved: 8, reserved_peak: 12 };
const SNAPSHOT = {
  device_free_bytes: 80,
  device_total_bytes: 100,
  device_used_sample_bytes: 20,
  pool_used_current_bytes: 4,
  pool_used_high_water_bytes: 8,
  pool_reserved_current_bytes: 8,
  pool_reserved_high_water_bytes: 12,
};

const gpuOf = (rank) => ({
  ...MODEL,
  cuda_ordinal: rank,
  pci_bus_id: `0000:0${rank}:00.0`,
  cuda_driver_version: 13010,
  nvidia_driver_version: '610.1',
  nvml_cuda_driver_version: 13010,
});

/** Rank 1 is the slower. NVML shows the most at step 4. */
function onTwoGpus() {
  const events = crashedAndResumed();
  for (const { type, data } of events) {
    if (data.kind === 'prepared') Object.assign(data.data, { engine: { name: 'torch' }, gpu_model: MODEL });
    if (data.kind === 'segment') {
      data.data.ranks = [0, 1].map((rank) => ({ host: 'node', gpu: gpuOf(rank) }));
      data.data.gpu_memory = { baseline: { ...SAMPLE, nvml_used: 5 }, loaded: { ...SAMPLE } };
    }
    if (type !== 'stage.metric') continue;
    for (const rank of [0, 1]) {
      const window = ((data.step - 1) * 2 + rank) % 3;
      const own = { window, elapsed_us: 1000 * (rank + 1), ...SAMPLE, nvml_used: data.step === 4 ? 30 : 10 };
      for (const [key, value] of Object.entries(own)) data.values[`rank${rank}.${key}`] = value;
    }
    data.values.window = data.values['rank0.window'];
  }
  const launches = [[], ['0'], ['0', '1']].flatMap((gpus, launch) => [
    event('launch.started', { launch, gpus }),
    event('launch.ended', { launch, duration_ms: 1500 }),
  ]);
  return [...events, ...launches];
}

const historyWith = (events) => historyOf(events, { ...PARAMS, engine: ENGINE });

test("the report gives each rank's GPU and evidence, and rank 0's memory in each launch", (t) => {
  const history = historyWith(onTwoGpus());

  const report = JSON.parse([...campaignRules.report.render(history)].join(''));

  t.deepEqual(campaignRules.validate(history), []);
  t.like(report, { world_size: 2, hardware: [gpuOf(0), gpuOf(1)], gpu_seconds: 4.5 });
  t.deepEqual(report.step_timings[1].rank_evidence, [
    { rank: 0, window_index: 2, training_elapsed_ms: 1, nvml_used_memory_bytes: 10, cuda_memory: SNAPSHOT },
    { rank: 1, window_index: 0, training_elapsed_ms: 2, nvml_used_memory_bytes: 10, cuda_memory: SNAPSHOT },
  ]);
  t.is(report.cuda_memory_segments.length, 2);
  t.deepEqual(report.cuda_memory_segments[1], {
    resumed_from_step: 2,
    completed_step: 5,
    nvml_used_memory_bytes_at_launch: 5,
    nvml_used_memory_latest_sample_bytes: 10,
    nvml_used_memory_sample_high_water_bytes: 30,
    baseline: SNAPSHOT,
    post_setup: SNAPSHOT,
    latest_or_terminal: SNAPSHOT,
  });
});

test("where NVML reports no memory, the history is valid and the report has CUDA's figures alone", (t) => {
  const withoutNvml = (key, value) => (key.endsWith('nvml_used') ? undefined : value);
  const history = historyWith(JSON.parse(JSON.stringify(onTwoGpus(), withoutNvml)));

  const report = JSON.parse([...campaignRules.report.render(history)].join(''));

  t.deepEqual(campaignRules.validate(history), []);
  t.like(report.step_timings[1].rank_evidence[0], { nvml_used_memory_bytes: null, cuda_memory: SNAPSHOT });
  t.like(report.cuda_memory_segments[1], {
    nvml_used_memory_bytes_at_launch: null,
    nvml_used_memory_latest_sample_bytes: null,
    nvml_used_memory_sample_high_water_bytes: null,
    latest_or_terminal: SNAPSHOT,
  });
});

const last = (events, kind) => events.findLast(({ data }) => data.kind === kind).data.data;
const lastStep = (events) => events.findLast(({ type }) => type === 'stage.metric').data.values;
const inStep = (values) => (events) => Object.assign(lastStep(events), values);

for (const [what, damage, problem] of [
  ['another engine', (events) => (last(events, 'prepared').engine.name = 'native'), /engine\.name is native/],
  ['no GPU', (events) => delete last(events, 'prepared').gpu_model, /engine\.device is cpu/],
  ['a rank too few', (events) => last(events, 'segment').ranks.pop(), /ran on 1 ranks of torch, not 2/],
  [
    'another model of GPU',
    (events) => (last(events, 'segment').ranks[1].gpu.device_name = 'Other'),
    /ranks\[1\]\.device_name is Other/,
  ],
  [
    'one GPU twice',
    (events) => (last(events, 'segment').ranks[1].gpu = gpuOf(0)),
    /ranks 0 and 1 share the GPU/,
  ],
  ['no starting memory', (events) => delete last(events, 'segment').gpu_memory, /no memory sample/],
  ["no rank's evidence", (events) => delete lastStep(events)['rank1.window'], /evidence of 1 ranks, not 2/],
  ["another rank's window", inStep({ 'rank1.window': 2 }), /rank 1 has window_index 2, not 0/],
  ['a negative time', inStep({ 'rank0.elapsed_us': -1 }), /rank 0 has no valid elapsed time/],
  ["the faster rank's time", inStep({ elapsed_us: 1000 }), /not timed by its slowest rank/],
  ['more than the GPU holds', inStep({ 'rank1.nvml_used': 101 }), /nvml_used \(101\) exceeds/],
  ['more free than there is', inStep({ 'rank1.free': 101 }), /free \(101\) exceeds total/],
  ['a mark below the present use', inStep({ 'rank1.used_peak': 3 }), /used \(4\) exceeds used_peak/],
  ['less reserved than used', inStep({ 'rank1.reserved': 0 }), /used \(4\) exceeds reserved/],
  ['a figure that is no number', inStep({ 'rank1.reserved_peak': 'NaN' }), /impossible memory/],
]) {
  test(`a history with ${what} is invalid`, (t) => {
    const events = onTwoGpus();
    damage(events);
    t.regex(campaignRules.validate(historyWith(events)).join('\n'), problem);
  });
}
