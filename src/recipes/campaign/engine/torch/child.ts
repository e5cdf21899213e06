/** One process that this one started, and the last that it wrote. */
import { spawn, type ChildProcess } from 'node:child_process';
import { setTimeout as sleep } from 'node:timers/promises';
import { errorMessage } from '../../../../errors.js';

const TAIL_CHARACTERS = 16_000;
const LAST_WORDS_CHARACTERS = 300;
/** Its own children may hold its pipes open for longer than it lives. */
const DRAIN_MS = 2000;

export class Child {
  /** How it ended, once its output has been read. */
  readonly ended: Promise<string>;
  private readonly process: ChildProcess;
  private tail = '';

  constructor([command = '', ...words]: readonly string[], env: NodeJS.ProcessEnv) {
    const child = (this.process = spawn(command, words, { env, stdio: ['ignore', 'pipe', 'pipe'] }));
    for (const stream of [child.stdout, child.stderr]) {
      // Standard output is for results, and libraries write their warnings to either.
      stream.setEncoding('utf8').on('data', (text: string) => {
        process.stderr.write(text);
        this.tail = (this.tail + text).slice(-TAIL_CHARACTERS);
      });
    }
    const drained = new Promise((resolve) => child.on('close', resolve));
    this.ended = new Promise<string>((resolve) => {
      child.on('error', (error) => resolve(`could not be started (${errorMessage(error)})`));
      child.on('exit', (code, signal) => {
        const how = signal ? `was ended by ${signal}` : `exited with status ${String(code)}`;
        void Promise.race([drained, sleep(DRAIN_MS, undefined, { ref: false })]).then(() => resolve(how));
      });
    }).finally(() => [child.stdout, child.stderr].forEach((stream) => stream.destroy()));
  }

  /** A crash is named above its trace, so the last line that names an error is preferred to the very last. */
  lastWords(): string {
    const lines = this.tail.trim().split('\n');
    const words = lines.findLast((line) => /^\S.*error\b/i.test(line)) ?? lines.at(-1) ?? '';
    return words.slice(0, LAST_WORDS_CHARACTERS);
  }

  async kill(): Promise<void> {
    this.process.kill('SIGKILL');
    await this.ended;
  }
}
