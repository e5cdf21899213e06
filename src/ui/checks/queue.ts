/** Runs long checks one at a time, each in a process of its own that gives way to training. */
import { fork, type ChildProcess } from 'node:child_process';
import { constants, getPriority, setPriority } from 'node:os';
import { TritiumError } from '../../errors.js';
import type { Home } from '../../platform/home.js';
import type { Progress, Reply, Results, Task } from './work.js';

export class CheckQueue {
  private previous: Promise<unknown> = Promise.resolve();
  private child: ChildProcess | undefined;
  private isClosed = false;

  constructor(private readonly home: Home) {}

  run<Kind extends Task['kind']>(
    task: Task & { kind: Kind },
    onProgress?: (progress: Progress) => void,
  ): Promise<Results[Kind]> {
    const result = this.previous.then(() => this.inChild(task, onProgress));
    this.previous = result.catch(() => undefined);
    return result as Promise<Results[Kind]>;
  }

  close(): void {
    this.isClosed = true;
    this.child?.kill();
  }

  private inChild(task: Task, onProgress?: (progress: Progress) => void): Promise<Results[Task['kind']]> {
    if (this.isClosed) throw new TritiumError('stopped', '`tritium ui` was stopped');
    const child = fork(new URL('child.js', import.meta.url), {
      execArgv: [],
      stdio: ['ignore', 'ignore', 'inherit', 'ipc'],
    });
    this.child = child;
    return new Promise((resolve, reject) => {
      child.on('error', reject);
      child.on('close', (status, signal) => {
        const message = `the check ended early (${String(signal ?? status)}); try again, or run \`tritium verify\``;
        reject(new TritiumError('unestablished', message));
      });
      child.on('message', (reply: Reply) => {
        if ('progress' in reply) return onProgress?.(reply.progress);
        if ('result' in reply) resolve(reply.result);
        else reject(new TritiumError(reply.failure.kind, reply.failure.message));
        child.kill();
      });
      if (child.pid === undefined) return;
      setPriority(child.pid, Math.max(getPriority(), constants.priority.PRIORITY_BELOW_NORMAL));
      child.send({ ...task, home: this.home.path });
    });
  }
}
