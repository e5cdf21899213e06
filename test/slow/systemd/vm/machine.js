/** A Debian guest in QEMU with this checkout installed, and no network. `.ci/install-vm` builds its image. */
import { execFile, spawn } from 'node:child_process';
import { once } from 'node:events';
import * as fs from 'node:fs';
import { createServer } from 'node:net';
import { homedir, setPriority, tmpdir } from 'node:os';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import { setTimeout as sleep } from 'node:timers/promises';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import { packagePath } from '../../../../dist/platform/installation.js';

const IMAGE = process.env.TRITIUM_VM ?? join(homedir(), '.cache/tritium-ci/vm');
const TIMEOUT_MS = 360_000;
const NICENESS = -10;
const HOUR_MS = 3_600_000;

const execute = promisify(execFile);
const readJson = (name) => JSON.parse(fs.readFileSync(packagePath(name), 'utf8'));
const base64 = (text) => Buffer.from(text).toString('base64');

/** What an installation of the package holds. */
function installedPaths() {
  const dependencies = Object.entries(readJson('package-lock.json').packages)
    .filter(([path, { dev }]) => path.lastIndexOf('node_modules/') === 0 && !dev)
    .map(([path]) => path);
  const built = fs
    .readdirSync(packagePath('build/Release'))
    .filter((name) => /^tritium[^.]*(\.node|\.so)?$/.test(name));
  const own = [
    'package.json',
    ...readJson('package.json').files,
    ...built.map((name) => `build/Release/${name}`),
  ];
  return [...own, ...dependencies].filter((path) => fs.existsSync(packagePath(path)));
}

/** The disk that the guest mounts at /opt. */
async function makeProductDisk(folder) {
  const [tree, disk] = [join(folder, 'opt'), join(folder, 'opt.img')];
  fs.mkdirSync(join(tree, 'tritium'), { recursive: true });
  await execute('cp', ['-RL', '--parents', ...installedPaths(), join(tree, 'tritium')], {
    cwd: packagePath('.'),
  });
  await execute('cp', ['-R', fileURLToPath(new URL('guest', import.meta.url)), tree]);
  fs.copyFileSync(process.execPath, join(tree, 'node'));
  await execute('chmod', ['-R', 'a+rX', tree]);
  await execute('/sbin/mke2fs', ['-q', '-t', 'ext4', '-O', '^has_journal', '-d', tree, disk, '2G']);
  fs.rmSync(tree, { recursive: true });
}

/** The guest's timeouts run on the host's clock, so other tests' stages must not crowd it out. Only root may ask that. */
function prioritize(pid) {
  if (process.getuid() !== 0) return;
  setPriority(pid, NICENESS);
  // Where the scheduler groups processes by session, only the session's own niceness counts.
  if (fs.existsSync(`/proc/${pid}/autogroup`)) fs.writeFileSync(`/proc/${pid}/autogroup`, String(NICENESS));
}

export class Machine {
  #folder = fs.mkdtempSync(join(tmpdir(), 'tritium-vm-'));
  #hoursAhead = 0;
  #lastId = 0;
  #answers = new Map();
  #qemu;
  #exited;
  #port;

  /** Makes the disks, boots, and adds these accounts. */
  async create(users) {
    if (!fs.existsSync(join(IMAGE, 'recipe')))
      throw new Error(`${IMAGE} has no image; run .ci/install-vm FOLDER, and set TRITIUM_VM=FOLDER/vm`);
    await execute('cp', ['--sparse=always', join(IMAGE, 'root.img'), this.#folder]);
    await makeProductDisk(this.#folder);
    await this.boot();
    await this.root(`/opt/guest/add-users ${users.join(' ')}`);
  }

  /** The guest's clock shows that it was off for so long. */
  async boot({ hoursOff = 0 } = {}) {
    this.#hoursAhead += hoursOff;
    const clock = new Date(Date.now() + this.#hoursAhead * HOUR_MS).toISOString().slice(0, 19);
    const server = createServer().listen(join(this.#folder, 'control.sock'));
    await once(server, 'listening');
    const options = [
      // Inside another virtual machine, /dev/kvm may open and still be unable to run a guest.
      ['-accel', 'tcg'],
      '-cpu max -smp 1 -m 2048 -nic none -display none -monitor none -no-reboot'.split(' '),
      ['-rtc', `base=${clock}`, '-kernel', join(IMAGE, 'kernel'), '-initrd', join(IMAGE, 'initrd')],
      ['-append', 'root=/dev/vda rw console=ttyS0 mitigations=off quiet systemd.show_status=1'],
      ['-drive', 'file=root.img,format=raw,if=virtio,cache=unsafe'],
      ['-drive', 'file=opt.img,format=raw,if=virtio,readonly=on', '-device', 'virtio-rng-pci'],
      ['-serial', 'file:console.log', '-serial', 'unix:control.sock'],
    ];
    // QEMU must not outlive a test process that is killed.
    this.#qemu = spawn('setpriv', ['--pdeathsig', 'KILL', 'qemu-system-x86_64', ...options.flat()], {
      cwd: this.#folder,
      stdio: ['ignore', 'ignore', 'inherit'],
      detached: true,
    });
    prioritize(this.#qemu.pid);
    this.#exited = once(this.#qemu, 'exit');
    const failed = this.#exited.then(() => Promise.reject(new Error('QEMU did not start')));
    [this.#port] = await Promise.race([once(server, 'connection'), failed]).finally(() => server.close());
    createInterface({ input: this.#port })
      .on('error', () => undefined)
      .on('line', (line) => {
        const [id, status, output = ''] = line.split(' ');
        if (/^\d+$/.test(status))
          this.#answers.set(id, { status: Number(status), output: Buffer.from(output, 'base64').toString() });
      });
    // What is sent before the shell has opened its port is lost.
    await this.#waitFor(() => this.#send('true'), 'the boot', { resend: true });
    await this.attempt('systemctl is-system-running --wait');
  }

  /** Runs a script as root, and gives its status and output. */
  attempt(script) {
    return this.#waitFor(() => this.#send(script), script);
  }

  /** Runs a script as root, and gives its output. It throws if any command fails. */
  async root(script) {
    const { status, output } = await this.attempt(script);
    if (status === 0) return output.trim();
    const journal = await this.attempt('journalctl --boot --lines 60 --no-hostname');
    throw new Error(`${script}\nexited ${status}:\n${output}\nThe journal ends:\n${journal.output}`);
  }

  /** Logs in, runs a script in the user's folder for runs, and logs out. */
  login(user, script) {
    return this.root(
      `ssh -n ${user}@localhost 'cd /srv/tritium/${user}; bash -ec "$(echo ${base64(script)} | base64 -d)"'`,
    );
  }

  write(path, text) {
    return this.root(`mkdir -p "$(dirname ${path})"; echo ${base64(text)} | base64 -d > ${path}`);
  }

  /** Waits until a command succeeds in the guest. */
  until(command) {
    return this.root(`until ${command}; do sleep 2; done`);
  }

  async powerOff() {
    // The timer lets the shell answer first.
    await this.root('systemd-run --on-active=1 --timer-property=AccuracySec=100ms systemctl poweroff');
    const late = sleep(TIMEOUT_MS, 'late', { ref: false });
    if ((await Promise.race([this.#exited, late])) === 'late') throw this.#gaveUp('the shutdown');
  }

  async cutPower() {
    this.#qemu?.kill('SIGKILL');
    await this.#exited;
  }

  async remove() {
    await this.cutPower();
    fs.rmSync(this.#folder, { recursive: true, force: true });
  }

  #send(script) {
    const id = String(++this.#lastId);
    this.#port.write(`${id} ${base64(script)}\n`);
    return id;
  }

  async #waitFor(send, what, { resend = false } = {}) {
    const ids = [send()];
    for (const giveUpAt = Date.now() + TIMEOUT_MS; Date.now() < giveUpAt; await sleep(resend ? 1000 : 50)) {
      const answered = ids.find((id) => this.#answers.has(id));
      if (answered) return this.#answers.get(answered);
      if (this.#qemu.exitCode !== null) break;
      if (resend) ids.push(send());
    }
    throw this.#gaveUp(what);
  }

  #gaveUp(what) {
    const screen = fs.readFileSync(join(this.#folder, 'console.log'), 'utf8');
    return new Error(`gave up waiting for ${what}; the console ends:\n${screen.slice(-3000)}`);
  }
}
