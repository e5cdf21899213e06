/** Checks a model as its customer would: as another user, with no home, no compiler and no network. */
import { execFileSync } from 'node:child_process';
import { chmodSync, cpSync, mkdirSync, realpathSync, rmSync, statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { flipByte } from './plans.js';

const ROOT = join(import.meta.dirname, '../..');
const IS_ROOT = process.getuid() === 0;
const AS_NOBODY = IS_ROOT
  ? 'setpriv --reuid=nobody --regid=nogroup --clear-groups'
  : 'unshare --map-user=65534 --map-group=65534';

/** Mounts the package as `npm install --ignore-scripts` leaves it, with no addon, where any user can reach it. */
const INSTALL = `set -e; site=$1 root=$2 modules=$3 node=$4; shift 4
  mount -t tmpfs -o mode=755 none "$site"
  mkdir -m 755 "$site/bin" "$site/dist" "$site/node_modules"; touch "$site/node"
  install -m 644 "$root/package.json" "$site"
  mount --bind "$root/bin" "$site/bin"; mount --bind "$root/dist" "$site/dist"
  mount --bind "$modules" "$site/node_modules"; mount --bind "$node" "$site/node"
  mount -t tmpfs none "$site/node_modules/better-sqlite3/build"
  exec ${AS_NOBODY} env -i HOME=/nonexistent PATH= "$site/node" "$site/bin/tritium.js" "$@"`;

export class Customer {
  /** Exports the run, and hands over its bundle and the ledger's key. */
  static async of(box, run) {
    const customer = new Customer(box);
    const { key } = await box.json('audit', 'export', run, '--output', customer.path('run.bundle'));
    writeFileSync(customer.path('ledger.key'), key);
    return customer;
  }

  constructor(box) {
    this.box = box;
    this.folder = join(box.root, 'customer');
    this.site = join(box.root, 'site');
    [this.folder, this.site].forEach((folder) => mkdirSync(folder));
    chmodSync(box.root, 0o755);
  }

  path(...names) {
    return join(this.folder, ...names);
  }

  receive(source, name) {
    rmSync(this.path(name), { recursive: true, force: true });
    cpSync(source, this.path(name), { recursive: true });
  }

  tritium(...args) {
    execFileSync('chmod', ['-R', 'a+rX', this.folder]);
    const namespaces = [...(IS_ROOT ? [] : ['--map-root-user']), '--mount', '--net'];
    const places = [this.site, ROOT, realpathSync(join(ROOT, 'node_modules')), process.execPath];
    return this.box.spawn('unshare', [...namespaces, 'sh', '-c', INSTALL, 'sh', ...places, ...args], {
      cwd: this.folder,
    }).done;
  }

  verify(subject, ...flags) {
    return this.tritium('verify', 'run.bundle', '--key', 'ledger.key', '--subject', subject, ...flags);
  }

  /**
   * Asserts that the folder `model` passes under another name and with a card, and that each kind of tampering with
   * its file `weights` fails by name. `other` is another model's file of that kind. Returns what the first printed.
   */
  async checks(t, model, { weights, other }) {
    const path = this.path('renamed', weights);
    const shard = weights.replace(/(-\d+-of-\d+)?(\.\w+)$/, '-00009-of-00009$2');
    this.receive(model, 'renamed');
    writeFileSync(this.path('renamed/MODEL_CARD.md'), '# A model\n');
    const genuine = await this.verify('renamed');
    t.is(genuine.status, 0, genuine.stderr);
    t.regex(genuine.stdout, /^Verified: renamed.*\n[^]*beside it +MODEL_CARD\.md/);

    const cases = [
      [() => flipByte(path, statSync(path).size - 1), `renamed/${weights} was altered`],
      [() => rmSync(path), `renamed/${weights} is missing`],
      [() => cpSync(path, this.path('renamed', shard)), `renamed/${shard} was added`],
      [() => cpSync(other, path), `renamed/${weights} was altered`],
    ];
    for (const [tamper, named] of cases) {
      this.receive(model, 'renamed');
      tamper();
      const { status, stdout, stderr } = await this.verify('renamed');
      t.is(status, 3, stderr);
      t.true(stdout.includes(named), stdout);
    }
    return genuine.stdout;
  }
}
