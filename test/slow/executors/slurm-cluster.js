/** A real Slurm from Debian's packages, in a folder of its own, on loopback, with its own munged. */
import { execFile, execFileSync } from 'node:child_process';
import { randomBytes } from 'node:crypto';
import { chmodSync, mkdirSync, writeFileSync } from 'node:fs';
import { userInfo } from 'node:os';
import { promisify } from 'node:util';
import { freePort } from '../../../dist/daemon/run/probe.js';
import { Sandbox, until } from '../../support/sandbox.js';

/** Each is a slurmd on this machine, with more processors than it has and two stand-ins for GPUs. */
const NODES = ['n1', 'n2'];

/** Slurm binds to every address or to that of the host's name, so its programs are told a name that is the loopback's. */
const NAMED_LOCALHOST = `#include <stdio.h>
  int gethostname(char *name, size_t size) {
    snprintf(name, size, "localhost");
    return 0;
  }`;

/** Compiles C into a library for LD_PRELOAD. */
export function preloadable(path, source) {
  execFileSync('cc', ['-shared', '-fPIC', '-xc', '-', '-o', path], { input: source });
  return path;
}

function configuration(box, [controllerPort, ...nodePorts], settings) {
  const { username } = userInfo();
  const node = (name, index) =>
    `NodeName=${name} NodeHostname=${name} NodeAddr=127.0.0.1 Port=${nodePorts[index]} CPUs=16 RealMemory=4000 Gres=gpu:2`;
  return `
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmctldPort=${controllerPort}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=${username}
SlurmdUser=${username}
AuthInfo=socket=${box.path('munge.sock')}
StateSaveLocation=${box.path('state')}
SlurmdSpoolDir=${box.path('spool-%n')}
SlurmctldPidFile=${box.path('slurmctld.pid')}
SlurmdPidFile=${box.path('slurmd-%n.pid')}
SlurmdParameters=config_overrides
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,sched_interval=1
GresTypes=gpu
MessageTimeout=4
ReturnToService=2
PreemptType=preempt/partition_prio
PreemptMode=CANCEL
${NODES.map(node).join('\n')}
${settings}
PartitionName=main Nodes=ALL Default=YES MaxTime=1-0 PriorityTier=1
PartitionName=urgent Nodes=ALL PriorityTier=2 PreemptMode=OFF
`;
}

export class Cluster {
  #teardowns = [];
  #box = new Sandbox({ teardown: (undo) => this.#teardowns.push(undo) });
  #controller;
  #settings;
  /** What a client needs in its environment. */
  env = { SLURM_CONF: this.#box.path('slurm.conf'), LD_PRELOAD: this.#box.path('localhost.so') };

  /** `settings` are further lines of slurm.conf. */
  constructor(settings = '') {
    this.#settings = settings;
  }

  /** Call `stop` afterwards, even if this fails. */
  async start() {
    const box = this.#box;
    preloadable(this.env.LD_PRELOAD, NAMED_LOCALHOST);
    const ports = new Set();
    while (ports.size <= NODES.length) ports.add(await freePort());
    chmodSync(box.root, 0o755);
    for (const folder of ['state', ...NODES.map((name) => `spool-${name}`)]) mkdirSync(box.path(folder));
    box.write('slurm.conf', configuration(box, [...ports], this.#settings));
    box.write('gres.conf', 'Name=gpu File=/dev/null\nName=gpu File=/dev/zero\n');
    writeFileSync(box.path('munge.key'), randomBytes(128), { mode: 0o600 });

    const files = ['key', 'log', 'pid', 'seed'].map((kind) => `--${kind}-file=${box.path(`munge.${kind}`)}`);
    const socket = `--socket=${box.path('munge.sock')}`;
    box.spawn('/usr/sbin/munged', ['--foreground', socket, ...files], { env: this.env });
    await until(() => box.exists('munge.sock'), 'munged');
    await this.startController();
    const nodes = NODES.map((name) => box.spawn('/usr/sbin/slurmd', ['-D', '-N', name], { env: this.env }));
    await until(async () => {
      const failed = nodes.find(({ child }) => child.exitCode !== null);
      if (failed) throw new Error(`slurmd stopped: ${failed.output.stderr}`);
      return (await this.call('sinfo', '-h', '-o%T', '-pmain')) === 'idle';
    }, 'the nodes');
  }

  async startController() {
    this.#controller = this.#box.spawn('/usr/sbin/slurmctld', ['-D'], { env: this.env });
    await until(() => this.#controller.output.stderr.includes('Running as primary'), 'slurmctld');
  }

  /** It saves its state, and running jobs go on. */
  async stopController() {
    this.#controller.child.kill('SIGTERM');
    await this.#controller.done;
    this.#controller = undefined;
  }

  /** Runs one of Slurm's commands, and gives its output. */
  async call(program, ...args) {
    const options = { cwd: this.#box.work, env: { ...this.#box.env, ...this.env } };
    return (await promisify(execFile)(program, args, options)).stdout.trim();
  }

  async stop() {
    try {
      if (!this.#controller) return;
      await this.call('scancel', `--user=${userInfo().username}`);
      await until(async () => (await this.call('squeue', '-h')) === '', 'the jobs to end');
    } finally {
      for (const undo of this.#teardowns) await undo();
    }
  }
}
