/** Runs one command of the Python package: a job goes to its standard input, and messages come back on a pipe. */
import { spawn } from 'node:child_process';
import { delimiter } from 'node:path';
import { createInterface } from 'node:readline';
import type { Readable } from 'node:stream';
import { z } from 'zod';
import { errorMessage, TritiumError } from '../../../errors.js';
import { count, hash, positive, text } from '../../../events/values.js';
import { describeExit } from '../../../scheduler/verdict.js';
import { chatFormat } from '../rules/documents.js';
import { runtime } from '../rules/records.js';

/**
 * The version of the jobs, the messages, and the files that the Python leaves for the stages. An experiment runs
 * its own frozen copy of the Python, so increase this on any change that an older copy would not work with.
 */
export const PYTHON_PROTOCOL_VERSION = 1;
const MESSAGES_FD = 3;

const itemResult = z.looseObject({ id: text, score: z.number().min(0).max(1), solved: z.boolean() });
export type ItemResult = z.infer<typeof itemResult>;

const message = z.discriminatedUnion('type', [
  z.object({ type: z.literal('refusal'), message: text }),
  z.object({ type: z.literal('prepared'), chat: chatFormat, tasks: z.record(text, z.array(z.json())) }),
  z.object({ type: z.literal('runtime'), runtime }),
  z.object({ type: z.literal('step'), step: positive, metrics: z.record(text, z.number()) }),
  z.object({ type: z.literal('saved'), step: positive, state: z.record(text, hash.nullable()) }),
  z.object({ type: z.literal('results'), evaluation: count, results: z.array(itemResult) }),
]);
export type Message = z.infer<typeof message>;

export interface Python {
  readonly executable: string;
  /** The folder that holds the package. */
  readonly sources: string;
}

function pythonEnvironment({ sources }: Python): NodeJS.ProcessEnv {
  return {
    ...process.env,
    PYTHONPATH: [sources, process.env.PYTHONPATH].filter(Boolean).join(delimiter),
    // With a cache prefix every run would recompile PyTorch. -B already keeps bytecode out of the sources.
    PYTHONPYCACHEPREFIX: '',
    PYTHONHASHSEED: '0',
    PYTHONUNBUFFERED: '1',
    HF_HUB_OFFLINE: '1',
    USE_HUB_KERNELS: 'NO',
    HF_HUB_DISABLE_TELEMETRY: '1',
    HF_HUB_DISABLE_PROGRESS_BARS: '1',
    TOKENIZERS_PARALLELISM: 'false',
    TRL_EXPERIMENTAL_SILENCE: '1',
  };
}

/** Yields the process's messages. The process is killed if the caller stops iterating, for example by throwing. */
export async function* runPython(python: Python, command: string, job: object): AsyncGenerator<Message> {
  const child = spawn(python.executable, ['-B', '-P', '-m', 'tritium_experiment', command], {
    env: pythonEnvironment(python),
    stdio: ['pipe', process.stderr, process.stderr, 'pipe'],
  });
  const failure = new Promise<string | undefined>((resolve) => {
    child.on('error', (error) => resolve(`could not be started (${errorMessage(error)})`));
    child.on('exit', (code, signal) =>
      resolve(code === 0 ? undefined : signal ? `was ended by ${signal}` : describeExit({ code, signal })),
    );
  });
  // A process that died without reading its job is reported by its exit.
  child.stdin?.on('error', () => undefined).end(JSON.stringify(job));
  try {
    for await (const line of createInterface({ input: child.stdio[MESSAGES_FD] as Readable })) {
      const received = message.parse(JSON.parse(line));
      if (received.type === 'refusal') throw new TritiumError('input', received.message);
      yield received;
    }
    const how = await failure;
    if (how !== undefined)
      throw new TritiumError(
        'stage',
        `${python.executable} ${how} in \`${command}\`; see its output above, and \`tritium doctor\``,
      );
  } finally {
    child.kill('SIGKILL');
    await failure;
  }
}
