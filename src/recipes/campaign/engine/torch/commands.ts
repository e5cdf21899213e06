/** The command that starts each node's processes, and the environment that they get. */
import { homedir, hostname } from 'node:os';
import { delimiter, join } from 'node:path';
import { TritiumError } from '../../../../errors.js';
import { EXECUTOR_KEYS, nodeLauncher } from '../../../../executors/index.js';
import { packagePath } from '../../../../platform/installation.js';
import type { TorchChoice } from '../../rules/gpu.js';

type Environment = NodeJS.ProcessEnv;
type Topology = NonNullable<TorchChoice['distributed']>;

const LOOPBACK = '127.0.0.1';
/** What a torchrun around this program may have left behind. */
const INHERITED_TOPOLOGY = /^((LOCAL_|GROUP_|ROLE_)?(RANK|WORLD_SIZE)|MASTER_(ADDR|PORT)|TORCHELASTIC_.*)$/;

function spansNodes({ distributed }: TorchChoice): boolean {
  return (distributed?.nodes ?? 1) > 1;
}

/** Where the other processes reach this one. */
export function meetingHost(choice: TorchChoice, environment: Environment): string {
  if (!spansNodes(choice)) return LOOPBACK;
  return environment.TRITIUM_NODE_ADDRESS || hostname();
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

function torchrunArguments({ nodes, ranks_per_node }: Topology, node: number, host: string, port: number) {
  return [
    `--nnodes=${nodes}`,
    `--node-rank=${node}`,
    `--nproc-per-node=${ranks_per_node}`,
    `--master-addr=${host}`,
    `--master-port=${port}`,
    // A restart is a new launch, on the record, from a checkpoint that the ledger names.
    '--max-restarts=0',
  ];
}

/** One for each node, this one first. `port` is for torchrun's rendezvous. */
export function nodeCommands(
  choice: TorchChoice,
  { python, host, port }: { readonly python: string; readonly host: string; readonly port: number },
  environment: Environment,
): string[][] {
  const engine = ['-m', 'tritium_engine'];
  const { distributed } = choice;
  if (!distributed) return [[python, ...engine, 'serve']];
  return Array.from({ length: distributed.nodes }, (_, node) => {
    const prefix = node === 0 ? '' : nodeCommand(environment);
    return [
      ...(prefix.replaceAll('{node}', String(node)).match(/\S+/g) ?? []),
      ...[python, ...engine, 'launch', ...torchrunArguments(distributed, node, host, port)],
      ...[...engine, 'serve'],
    ];
  });
}

/** Triton's own default is ~/.triton, which a sandbox or a cluster's nodes may not let it write. */
function tritonCache({ TRITON_HOME, XDG_CACHE_HOME, HOME }: Environment): Environment {
  if (TRITON_HOME) return {};
  return { TRITON_CACHE_DIR: join(XDG_CACHE_HOME || join(HOME || homedir(), '.cache'), 'tritium', 'triton') };
}

export function rankEnvironment(
  environment: Environment,
  { host, link, threads }: { readonly host: string; readonly link: string; readonly threads: number },
): Environment {
  return {
    ...(host === LOOPBACK && { GLOO_SOCKET_IFNAME: 'lo', NCCL_SOCKET_IFNAME: 'lo' }),
    // Threads that spin while they wait make loading many times slower on a machine that others use too.
    OMP_WAIT_POLICY: 'PASSIVE',
    ...tritonCache(environment),
    ...Object.fromEntries(Object.entries(environment).filter(([name]) => !INHERITED_TOPOLOGY.test(name))),
    TRITIUM_ENGINE_LINK: link,
    OMP_NUM_THREADS: String(threads),
    PYTHONPATH: [packagePath('python'), environment.PYTHONPATH].filter(Boolean).join(delimiter),
    // A prefix would have every run compile PyTorch anew. Without bytecode, ours cannot go stale.
    PYTHONPYCACHEPREFIX: '',
    PYTHONDONTWRITEBYTECODE: '1',
    PYTHONSAFEPATH: '1',
    PYTHONUNBUFFERED: '1',
    PYTHONFAULTHANDLER: '1',
  };
}
