/** Starts the torch engine's processes: each node's command and environment, and the output of each child. */
import { spawn, type ChildProcess } from 'node:child_process';
import { homedir, hostname } from 'node:os';
import { delimiter, join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { errorMessage, TritiumError } from '../../../../errors.js';
import { EXECUTOR_KEYS, nodeLauncher } from '../../../../executors/index.js';
import { packagePath } from '../../../../platform/installation.js';
import type { TorchChoice } from '../../rules/ranks.js';

type Environment = NodeJS.ProcessEnv;

const LOOPBACK = '127.0.0.1';
/** Variables that an enclosing torchrun may have set. */
const INHERITED_TOPOLOGY = /^((LOCAL_|GROUP_|ROLE_)?(RANK|WORLD_SIZE)|MASTER_(ADDR|PORT)|TORCHELASTIC_.*)$/;

/** Returns the address at which the ranks reach this process. */
export function rendezvousHost({ distributed }: TorchChoice, environment: Environment): string {
  return (distributed?.nodes ?? 1) > 1 ? environment.TRITIUM_NODE_ADDRESS || hostname() : LOOPBACK;
}

/** Returns the command prefix that starts a process on another node, in this folder and with this environment. */
export function nodeCommand(environment: Environment): string {
  const command = environment.TRITIUM_NODE_COMMAND?.trim() || nodeLauncher(environment);
  if (command) return command;
  const keys = EXECUTOR_KEYS.map(({ key }) => `\`${key}\``).join(' or ');
  throw new TritiumError(
    'input',
    `distributed.nodes is above 1, but nothing can start the other nodes; add ${keys} to the config, or set TRITIUM_NODE_COMMAND`,
  );
}

/** Returns one command for each node, this node's first. `port` is for torchrun's rendezvous. */
export function nodeCommands(
  { distributed }: TorchChoice,
  { python, host, port }: { readonly python: string; readonly host: string; readonly port: number },
  environment: Environment,
): string[][] {
  const engine = ['-m', 'tritium_engine'];
  if (!distributed) return [[python, ...engine, 'serve']];
  return Array.from({ length: distributed.nodes }, (_, node) => {
    const prefix = node === 0 ? '' : nodeCommand(environment);
    return [
      ...(prefix.replaceAll('{node}', String(node)).match(/\S+/g) ?? []),
      ...[python, ...engine, 'launch'],
      `--nnodes=${distributed.nodes}`,
      `--node-rank=${node}`,
      `--nproc-per-node=${distributed.ranks_per_node}`,
      `--master-addr=${host}`,
      `--master-port=${port}`,
      // The daemon does restarts, as new launches from a checkpoint that the ledger names.
      '--max-restarts=0',
      ...[...engine, 'serve'],
    ];
  });
}

/** Every stage and run shares these. Triton's default, ~/.triton, may not be writable in a sandbox or on a cluster. */
function caches({ TRITON_HOME, XDG_CACHE_HOME, HOME }: Environment): Environment {
  const folder = join(XDG_CACHE_HOME || join(HOME || homedir(), '.cache'), 'tritium');
  return {
    TRITIUM_ENGINE_BYTECODE: join(folder, 'bytecode'),
    ...(!TRITON_HOME && { TRITON_CACHE_DIR: join(folder, 'triton') }),
  };
}

export function rankEnvironment(
  environment: Environment,
  { host, link, threads }: { readonly host: string; readonly link: string; readonly threads: number },
): Environment {
  return {
    ...(host === LOOPBACK && { GLOO_SOCKET_IFNAME: 'lo', NCCL_SOCKET_IFNAME: 'lo' }),
    // Threads that spin while they wait make loading many times slower on a machine that others use too.
    OMP_WAIT_POLICY: 'PASSIVE',
    ...caches(environment),
    ...Object.fromEntries(Object.entries(environment).filter(([name]) => !INHERITED_TOPOLOGY.test(name))),
    TRITIUM_ENGINE_LINK: link,
    OMP_NUM_THREADS: String(threads),
    PYTHONPATH: [packagePath('python'), environment.PYTHONPATH].filter(Boolean).join(delimiter),
    // A cache prefix would recompile PyTorch in every run. Writing no bytecode keeps ours from going stale.
    PYTHONPYCACHEPREFIX: '',
    PYTHONDONTWRITEBYTECODE: '1',
    PYTHONSAFEPATH: '1',
    PYTHONUNBUFFERED: '1',
    PYTHONFAULTHANDLER: '1',
  };
}

const TAIL_CHARACTERS = 16_000;
const MAX_ERROR_CHARACTERS = 300;
/** How long to wait for a child's output after it exits, since its own children may hold the pipes open. */
const DRAIN_MS = 2000;

export class ChildMonitor {
  /** Says how the child ended, once its output has been read. */
  readonly ended: Promise<string>;
  private readonly process: ChildProcess;
  private tail = '';

  constructor([command = '', ...args]: readonly string[], env: NodeJS.ProcessEnv) {
    const child = (this.process = spawn(command, args, { env, stdio: ['ignore', 'pipe', 'pipe'] }));
    for (const stream of [child.stdout, child.stderr]) {
      // Both go to stderr: our stdout is for results, and libraries write their warnings to either.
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

  /** Returns the last line that names an error, or else the last line. A crash is named above its trace. */
  lastError(): string {
    const lines = this.tail.trim().split('\n');
    const last = lines.findLast((line) => /^\S.*error\b/i.test(line)) ?? lines.at(-1) ?? '';
    return last.slice(0, MAX_ERROR_CHARACTERS);
  }

  async kill(): Promise<void> {
    this.process.kill('SIGKILL');
    await this.ended;
  }
}
