/** Pieces of plans that many tests use. Stages leave traces in files that are no outputs. */
import { createHash } from 'node:crypto';
import { closeSync, openSync, readFileSync, statSync, utimesSync, writeSync } from 'node:fs';
import { Sandbox, until } from './sandbox.js';

/** A sandbox with `plan.yaml` in its work folder. */
export function given(t, plan, files = {}) {
  const box = new Sandbox(t);
  box.write('plan.yaml', plan);
  for (const [name, contents] of Object.entries(files)) box.write(name, contents);
  return box;
}

/** Shell text that waits until the test creates a file. */
export function waitFor(name) {
  return `until [ -e ${name} ]; do sleep 0.02; done`;
}

/** One stage that notes each start, writes half of its output, and writes the rest once `go` exists. */
export const GATED = {
  stages: {
    train: {
      run: `echo half > model; echo $$ >> starts; ${waitFor('go')}; echo rest >> model`,
      outputs: ['model'],
    },
  },
};

export function say(line) {
  return `echo '${JSON.stringify(line)}' >> "$TRITIUM_EVENTS"`;
}

export function sha256(text) {
  return `sha256:${createHash('sha256').update(text).digest('hex')}`;
}

export function run(box, ...flags) {
  return box.tritium('run', 'plan.yaml', ...flags);
}

/** Starts the plan detached, and returns once its stage has noted that many starts. */
export async function started(box, starts = 1) {
  const { id } = await box.json('run', 'plan.yaml', '--detach');
  await until(() => box.lines('starts').length >= starts);
  return id;
}

export function stopped(box, name) {
  return until(() => {
    const status = box.status(name);
    return !['running', 'queued', 'interrupted'].includes(status.state) && status;
  });
}

export function stageStates(box, name) {
  return Object.fromEntries(box.status(name).stages.map((stage) => [stage.name, stage.state]));
}

export function living(box) {
  return box.processes().filter(({ inLaunch }) => inLaunch);
}

/** Flips one bit in place, and puts the times back. */
export function flipByte(path, offset = 0) {
  const { atime, mtime } = statSync(path);
  const byte = readFileSync(path)[offset];
  const fd = openSync(path, 'r+');
  writeSync(fd, Buffer.of(byte ^ 1), 0, 1, offset);
  closeSync(fd);
  utimesSync(path, atime, mtime);
}
