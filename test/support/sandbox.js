/** A home and a work folder of a test's own, with the real programs run against them. */
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import * as fs from 'node:fs';
import { connect } from 'node:net';
import { tmpdir } from 'node:os';
import { dirname, join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { fileURLToPath } from 'node:url';
import { LedgerReader } from '../../dist/client/ledger-reader.js';
import { forbidding } from './forbid.js';

export const TRITIUM = fileURLToPath(new URL('../../bin/tritium.js', import.meta.url));
export const TRITIUMD = fileURLToPath(new URL('../../bin/tritiumd.js', import.meta.url));

/** Polls until `probe` gives something truthy, and returns that. */
export async function until(probe, what = String(probe), patienceMs = 60_000) {
  for (const giveUpAt = Date.now() + patienceMs; Date.now() < giveUpAt; await sleep(20)) {
    const value = await probe();
    if (value) return value;
  }
  throw new Error(`gave up waiting for ${what}`);
}

function procFile(pid, name) {
  try {
    return fs.readFileSync(`/proc/${pid}/${name}`, 'utf8');
  } catch {
    return '';
  }
}

export function isAlive(pid) {
  return /\) [^ZX] /.test(procFile(pid, 'stat'));
}

function signal(pid, name) {
  try {
    process.kill(pid, name);
  } catch (error) {
    if (error.code !== 'ESRCH') throw error;
  }
}

export class Sandbox {
  /** `tritium` is the program to run, if not this checkout's. All that is spawned lacks the features in `forbid`. */
  constructor(t, { tritium = TRITIUM, forbid = [] } = {}) {
    this.program = tritium;
    this.forbid = forbid;
    this.root = fs.realpathSync(fs.mkdtempSync(join(tmpdir(), 'tritium-test-')));
    this.home = join(this.root, 'home');
    this.work = join(this.root, 'work');
    fs.mkdirSync(this.work);
    // The bundle of certificates costs each start of Node 35 ms. LC_ names also reach scrubbed services.
    this.env = {
      ...process.env,
      TRITIUM_HOME: this.home,
      TRITIUM_ANCHORS: '',
      NODE_EXTRA_CA_CERTS: undefined,
      PYTHONUNBUFFERED: undefined,
      // The tests leave the developer's own service manager alone.
      XDG_RUNTIME_DIR: undefined,
      LC_SANDBOX: this.root,
    };
    t.teardown(() => this.remove());
  }

  path(...names) {
    return join(this.work, ...names);
  }

  write(name, contents) {
    fs.mkdirSync(dirname(this.path(name)), { recursive: true });
    fs.writeFileSync(
      this.path(name),
      typeof contents === 'object' && !ArrayBuffer.isView(contents)
        ? JSON.stringify(contents, null, 2)
        : contents,
    );
    return this.path(name);
  }

  read(name) {
    return fs.readFileSync(this.path(name), 'utf8');
  }

  exists(name) {
    return fs.existsSync(this.path(name));
  }

  /** The lines of a file that stages append to. */
  lines(name) {
    return this.exists(name) ? this.read(name).split('\n').slice(0, -1) : [];
  }

  /** Starts a program. `done` gives its status and output, and `output` what it has written so far. */
  spawn(command, args, { env, cwd = this.work, ...options } = {}) {
    const [program, ...words] = [...forbidding(this.forbid), command, ...args];
    const child = spawn(program, words, {
      cwd,
      env: { ...this.env, ...env },
      stdio: ['ignore', 'pipe', 'pipe'],
      ...options,
    });
    const output = { stdout: '', stderr: '' };
    for (const name of ['stdout', 'stderr'])
      child[name].setEncoding('utf8').on('data', (text) => (output[name] += text));
    const done = once(child, 'close').then(([status, signalName]) => ({
      status,
      signal: signalName,
      ...output,
    }));
    return { child, output, done };
  }

  start(args, options) {
    return this.spawn(process.execPath, [this.program, ...args], options);
  }

  /** Runs `tritium` to its end. */
  tritium(...args) {
    return this.start(args).done;
  }

  /** Runs `tritium … --json`, and throws unless it succeeds. */
  async json(...args) {
    const { status, stdout, stderr } = await this.tritium(...args, '--json');
    if (status !== 0) throw new Error(`tritium ${args.join(' ')} exited ${status}: ${stderr}`);
    return JSON.parse(stdout);
  }

  /** Starts `tritiumd` in the foreground, optionally under another program, and waits until it serves. */
  async daemon({ args = [], under = [], env } = {}) {
    const [command, ...rest] = [...under, process.execPath, TRITIUMD, ...args];
    const daemon = this.spawn(command, rest, { env });
    await until(
      () => daemon.output.stderr.includes('serving') || daemon.child.exitCode !== null,
      'the daemon',
    );
    return daemon;
  }

  /** A connection to the daemon that has presented the token. */
  connection() {
    const socket = connect(join(this.home, 'tritiumd.sock'));
    socket.write(`${JSON.stringify({ token: this.read('../home/tritiumd.token') })}\n`);
    return socket;
  }

  /** The first line that the home's socket sends. */
  async greeting() {
    const socket = connect(join(this.home, 'tritiumd.sock'));
    const [line] = await once(socket, 'data');
    socket.destroy();
    return JSON.parse(line);
  }

  reading(use) {
    const reader = new LedgerReader({ home: this.home });
    try {
      return use(reader);
    } finally {
      reader.close();
    }
  }

  /** The newest run's status, or that of the one named. */
  status(run) {
    return this.reading((reader) => reader.status({ run }).runs.at(-1));
  }

  events(type) {
    return this.reading((reader) => [...reader.events()]).filter(
      (event) => type === undefined || event.type === type,
    );
  }

  /** Every living process that this sandbox started, directly or not. */
  processes() {
    const mine = `LC_SANDBOX=${this.root}`;
    return fs
      .readdirSync('/proc')
      .map(Number)
      .filter((pid) => Number.isInteger(pid) && procFile(pid, 'environ').split('\0').includes(mine))
      .map((pid) => ({
        pid,
        command: procFile(pid, 'cmdline').replaceAll('\0', ' '),
        state: /.*\) (\w) /s.exec(procFile(pid, 'stat'))?.[1],
        inLaunch: /(^|\0)TRITIUM_LAUNCH=/.test(procFile(pid, 'environ')),
        isGuard: procFile(pid, 'comm') === 'tritium-guard\n',
      }));
  }

  async kill(matches, signalName = 'SIGKILL') {
    const pids = this.processes()
      .filter(matches)
      .map(({ pid }) => pid);
    pids.forEach((pid) => signal(pid, signalName));
    await until(() => !pids.some(isAlive), 'the processes to end');
    return pids.length;
  }

  killDaemon(signalName) {
    return this.kill(({ command }) => command.includes(TRITIUMD), signalName);
  }

  /** Kills what the guards run, and leaves the guards. */
  killStages() {
    return this.kill(({ inLaunch, isGuard }) => inLaunch && !isGuard);
  }

  killGuards() {
    return this.kill(({ isGuard }) => isGuard);
  }

  /** As a power cut would: nothing gets the chance to write a record. */
  async killEverything() {
    this.processes().forEach(({ pid }) => signal(pid, 'SIGSTOP'));
    while ((await this.kill(() => true)) > 0);
  }

  async remove() {
    await this.killEverything();
    fs.rmSync(this.root, { recursive: true, force: true });
  }
}
