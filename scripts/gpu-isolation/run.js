/**
 * Runs CUDA stages in isolation: in place and in a folder of their own, with namespaces and with Landlock alone.
 * It needs a build, an NVIDIA GPU, and a python3 with PyTorch and Triton. Run it as root and as an ordinary user.
 *   node scripts/gpu-isolation/run.js [--cpu]    with --cpu, it runs the stages that need no GPU
 */
import assert from 'node:assert/strict';
import { cpSync, readdirSync } from 'node:fs';
import { join } from 'node:path';
import { describe, test } from 'node:test';
import { freePort } from '../../dist/daemon/run/probe.js';
import { Sandbox } from '../../test/support/sandbox.js';

const hasGpu = !process.argv.includes('--cpu');
const FORBIDDEN = { namespaces: [], landlock: ['namespaces'] };
const PLACES = { 'in place': [], 'in its own folder': ['--as', 'own'] };

async function torchrun(ranks) {
  const place = `--master-addr 127.0.0.1 --master-port ${await freePort()}`;
  return `python3 -m torch.distributed.run --nproc-per-node ${ranks} ${place}`;
}

/** NCCL refuses two ranks on one GPU. */
async function gpuStages(key) {
  const stage = (name, launcher, env = {}) => ({
    run: `${launcher} src/stages.py ${name} ${hasGpu ? 'cuda' : 'cpu'} ${key} > "seen/$TRITIUM_STAGE"`,
    gpus: Number(hasGpu),
    env,
  });
  const anywhere = {
    train: stage('train', 'python3'),
    share: stage('share', 'python3'),
    gloo: stage('gloo', await torchrun(2)),
  };
  const onGpu = {
    // These segments are shared as descriptors, which one process takes from the other.
    segments: stage('share', 'python3', { PYTORCH_CUDA_ALLOC_CONF: 'expandable_segments:True' }),
    nccl: stage('nccl', await torchrun(1)),
    kernel: stage('kernel', 'python3'),
  };
  const all = Object.entries({ ...anywhere, ...(hasGpu && onGpu) });
  return Object.fromEntries(all.map(([name, each]) => [name, { ...each, outputs: [`seen/${name}`] }]));
}

async function trial(t, method, flags) {
  const box = new Sandbox({ teardown: (remove) => t.after(remove) }, { forbid: FORBIDDEN[method] });
  // As by default, the tritium home lies in the user's home folder, beside the caches.
  Object.assign(box.env, { HOME: box.root, GLOO_SOCKET_IFNAME: 'lo', NCCL_SOCKET_IFNAME: 'lo' });
  cpSync(import.meta.dirname, box.path('src'), { recursive: true });
  box.write('first/plan.yaml', { stages: { 'make-key': { run: 'true' } } });
  await box.json('run', 'first/plan.yaml');
  const key = join(box.home, 'keys', ...readdirSync(join(box.home, 'keys')));
  const stages = await gpuStages(key);
  const control = { run: `test -n "$(cat ${key})"`, isolation: 'none' };
  box.write('plan.yaml', { inputs: ['src'], stages: { ...stages, control } });

  const { status, stderr } = await box.tritium('run', 'plan.yaml', ...flags);

  assert.equal(status, 0, stderr);
  const launches = box.events('launch.started').map(({ data }) => data);
  const seen = { uid: process.getuid(), gpus: Number(hasGpu), key: false };
  for (const name of Object.keys(stages)) {
    const { isolation, gpus } = launches.find((launch) => launch.name === name);
    const lines = box.lines(join(flags.length > 0 ? 'runs/own' : '.', 'seen', name));
    const ranks = lines.filter((line) => line.startsWith('{')).map((line) => JSON.parse(line));
    assert.deepEqual([isolation.method, gpus.length], [method, seen.gpus], name);
    assert.deepEqual(ranks, name === 'gloo' ? [seen, seen] : [seen], name);
  }
  const { gpu_driver, kernel } = box.events('environment.recorded').at(-1).data.summary;
  if (hasGpu) assert.match(gpu_driver, /\d+\.\d+/);
  await box.json('verify');
  const times = box.status().stages.map(({ name, seconds }) => `${name} ${seconds} s`);
  t.diagnostic(`driver ${gpu_driver}, kernel ${kernel}; ${times.join(', ')}`);
}

describe(`as user ${process.getuid()}`, { concurrency: hasGpu }, () => {
  for (const method of Object.keys(FORBIDDEN))
    for (const [place, flags] of Object.entries(PLACES))
      test(`${place}, with ${method}`, (t) => trial(t, method, flags));
});
