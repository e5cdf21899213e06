/** Runs one verb of the Python package: a job goes to its standard input, and messages come back on a pipe. */
import { spawn } from 'node:child_process';
import { delimiter } from 'node:path';
import { createInterface } from 'node:readline';
import type { Readable } from 'node:stream';
import { z } from 'zod';
import { errorMessage, TritiumError } from '../../errors.js';
import { count, hash, positive, text } from '../../events/values.js';
import { describeExit } from '../../scheduler/verdict.js';
import { chatFormat } from './rules/documents.js';
import { runtime } from './rules/records.js';

const MESSAGES_FD = 3;

export const itemResult = z.looseObject({ id: text, score: z.number().min(0).max(1), solved: z.boolean() });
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

function environmentOf({ sources }: Python): NodeJS.ProcessEnv {
  return {
    ...process.env,
    PYTHONPATH: [sources, process.env.PYTHONPATH].filter(Boolean).join(delimiter),
    // A prefix would have every run compile PyTorch anew. With -B, the sources have no bytecode to go stale.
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

/** A caller that stops listening, as by throwing, ends the process. */
export async function* runPython(python: Python, verb: string, job: object): AsyncGenerator<Message> {
  const child = spawn(python.executable, ['-B', '-P', '-m', 'tritium_experiment', verb], {
    env: environmentOf(python),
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
      const said = message.parse(JSON.parse(line));
      if (said.type === 'refusal') throw new TritiumError('input', said.message);
      yield said;
    }
    const how = await failure;
    if (how !== undefined)
      throw new TritiumError(
        'stage',
        `${python.executable} ${how} in \`${verb}\`; see its output above, and \`tritium doctor\``,
      );
  } finally {
    child.kill('SIGKILL');
    await failure;
  }
}
