/** A toy queueing executor: a job waits until the file that `toy.gate` names exists. It is copied into dist/executors/. */
import { spawn } from 'node:child_process';
import { existsSync, mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { z } from 'zod';
import { section, text } from '../../formats/schema.js';
import { launchFiles, makePrivateFolder } from '../../platform/run-folder.js';

/** Its arguments are the launch's folder, the gate, the allowance in seconds and the command. */
const JOB = `folder=$1 gate=$2 seconds=$3; shift 3
  note() { echo "$2" > "$folder/note"; mv "$folder/note" "$folder/$1"; }
  until [ -e "$gate" ]; do [ -e "$folder/stop" ] && note gone && exit; sleep 0.02; done
  note began "$(date +%s%3N)"
  timeout "$seconds" "$@" >> "$folder/output.log" 2>&1
  note gone "$? $(date +%s%3N)"`;

function attach({ run, launch }) {
  const { folder } = launchFiles(run, launch);
  const read = (name) =>
    existsSync(`${folder}/${name}`) && readFileSync(`${folder}/${name}`, 'utf8').split(' ').map(Number);
  return {
    prepare() {
      makePrivateFolder(run.folder);
      mkdirSync(folder, { recursive: true });
    },
    start(order, { allowanceMs }, { gate }) {
      const args = ['-c', JOB, 'toy', folder, gate, String(allowanceMs / 1000), ...order.run];
      spawn('sh', args, { cwd: run.folder, env: order.environment, detached: true, stdio: 'ignore' }).unref();
    },
    observe() {
      const [gone, began] = [read('gone'), read('began')];
      const start = began
        ? { job: 'j', node: 'toybox', wall: began[0], mono_ms: began[0], allowance_ms: null }
        : null;
      const exit = gone &&
        start && { cause: 'exit', phase: 'run', code: gone[0], signal: null, ended_mono_ms: gone[1] };
      const report = { job: 'j', state: 'AT_GATE', reason: 'the gate is shut', meaning: 'queued' };
      const state = gone ? (exit ? 'ended' : 'lost') : start ? 'running' : 'queued';
      return { state, exit: exit || null, job: { start, report }, pollMs: 50 };
    },
    stop: () => writeFileSync(`${folder}/stop`, ''),
    release: async () => 0,
    detach() {},
  };
}

export const toy = {
  name: 'toy',
  capabilities: { queues: true, ownClock: false },
  planKey: {
    schema: section({ gate: text.optional() }, 'a map with `gate`'),
    descriptions: { plan: 'Gates every stage.', stage: 'Gates it.', config: 'Gates the stages.' },
    textKeys: ['gate'],
    freeze: ({ gate = 'go', gpus = null }) => ({ gate, nodes: 1, gpus }),
    frozen: z.strictObject({ gate: z.string(), nodes: z.literal(1), gpus: z.int().nullable() }),
  },
  connect: () => attach,
  mayBeRunning: () => false,
};
