/** A stock litewitness on loopback, with an ssh-agent of its own. */
import { execFileSync } from 'node:child_process';
import { mkdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { freePort } from '../../../dist/daemon/run/probe.js';
import { until } from '../../support/sandbox.js';
import { witnessKey } from '../../support/witness-keys.js';

export class Litewitness {
  static async start(t, box, name) {
    const witness = new Litewitness(box, name, await freePort());
    const [secret, socket] = [witness.file('key'), witness.file('agent')];
    const agent = box.spawn('ssh-agent', ['-D', '-a', socket]);
    // It hides its environment, by which the sandbox finds its own.
    t.teardown(() => agent.child.kill());
    execFileSync('ssh-keygen', ['-q', '-t', 'ed25519', '-N', '', '-f', secret]);
    await until(() => agent.output.stdout.includes('Agent pid'));
    execFileSync('ssh-add', ['-q', secret], { env: { ...process.env, SSH_AUTH_SOCK: socket } });
    const wire = Buffer.from(readFileSync(`${secret}.pub`, 'utf8').split(' ')[1], 'base64');
    witness.key = witnessKey(`${name}.example`, wire.subarray(-32));
    witness.fingerprint = execFileSync('ssh-keygen', ['-l', '-f', secret], { encoding: 'utf8' }).split(
      ' ',
    )[1];
    await witness.up();
    return witness;
  }

  constructor(box, name, port) {
    Object.assign(this, { box, name, address: `127.0.0.1:${port}` });
    mkdirSync(this.file(''));
  }

  get policyLine() {
    return `witness ${this.name} ${this.key} http://${this.address}`;
  }

  file(name) {
    return join(this.box.root, this.name, name);
  }

  async up() {
    const flags = {
      db: this.file('db'),
      name: `${this.name}.example`,
      key: this.fingerprint,
      listen: this.address,
    };
    const args = Object.entries({ ...flags, 'ssh-agent': this.file('agent') }).map(
      ([flag, value]) => `-${flag}=${value}`,
    );
    this.process = this.box.spawn('litewitness', args);
    await until(() => fetch(`http://${this.address}/`).then(Boolean, () => false), 'litewitness');
  }

  async down() {
    this.process.child.kill('SIGKILL');
    await this.process.done;
  }

  control(subcommand, ...args) {
    return execFileSync('witnessctl', [subcommand, '-db', this.file('db'), ...args], {
      encoding: 'utf8',
      stdio: 'pipe',
    });
  }

  learn(key, { isNew = true } = {}) {
    const origin = ['-origin', key.split('+')[0]];
    if (isNew) this.control('add-log', ...origin);
    this.control('add-key', ...origin, '-key', key);
  }

  /** The size of the tree in the witness's own database. */
  size() {
    return JSON.parse(this.control('list-logs').split('\n')[0]).size;
  }
}
