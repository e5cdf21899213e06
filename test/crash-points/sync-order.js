/** Follows an strace of a whole run, and knows at each call what a power cut could still take. */
import { dirname, join, resolve } from 'node:path';
import { blobsNamedBy } from '../../dist/audit/ledger/named-blobs.js';

const CHANGES = 'write,writev,pwrite64,pwritev,fsync,fdatasync,rename,renameat,renameat2,link,linkat';

/** `-z` prints each call whole, once it has succeeded. The strings are long enough for a page of the ledger. */
export function strace(output) {
  const calls = `trace=${CHANGES},mkdir,mkdirat,openat,execve`;
  return ['strace', '-f', '--seccomp-bpf', '-qq', '-z', '-y', '-s', '5000', '-e', calls, '-o', output];
}

/** `cwd` is where stages work. They alone give paths that are relative to no descriptor. */
function parse(line, cwd) {
  const [, name, rest] = /^\d+ +(\w+)\((.*)$/.exec(line) ?? [];
  if (!name) return [];
  const file = /^\d+<([^>]*)>/.exec(rest)?.[1];
  if (/write|sync/.test(name)) return { name, paths: [file], rest };
  const named = [...rest.matchAll(/(?:<([^>]*)>, )?"([^"]*)"/g)].slice(0, /rename|link/.test(name) ? 2 : 1);
  return { name, paths: named.map(([, folder, path]) => resolve(folder ?? cwd, path)), rest };
}

class Durability {
  written = new Set();
  unsyncedBytes = new Set();
  unsyncedNames = new Set();

  constructor(existing) {
    this.existing = new Set(existing);
  }

  follow({ name, paths: [path, to], rest }) {
    if (name.includes('write')) {
      this.written.add(path);
      this.unsyncedBytes.add(path);
    } else if (name.includes('sync')) {
      this.unsyncedBytes.delete(path);
      for (const entry of this.unsyncedNames) if (dirname(entry) === path) this.unsyncedNames.delete(entry);
    } else if (to !== undefined) {
      this.written.add(to);
      this.unsyncedNames.add(to);
      this.unsyncedBytes[this.unsyncedBytes.has(path) ? 'add' : 'delete'](to);
    } else if ((name.startsWith('mkdir') || rest.includes('O_CREAT')) && !this.existing.has(path)) {
      this.existing.add(path);
      this.unsyncedNames.add(path);
    }
  }

  risk(file) {
    if (!this.written.has(file)) return 'it is not written';
    if (this.unsyncedBytes.has(file)) return 'its bytes are not synced';
    for (let path = file; path !== '/'; path = dirname(path))
      if (this.unsyncedNames.has(path)) return `the name of ${path} is not synced`;
    return undefined;
  }
}

function filesNamedBy(event, { home, folder, blob }) {
  const { type, data } = event;
  const blobs = blobsNamedBy(event).map(({ digest }) => join(home, 'blobs', digest.replace(':', '-')));
  let paths = [];
  if (type === 'sources.stored')
    paths = JSON.parse(blob(data.manifest)).files.map(({ digest }) =>
      join(home, 'store', digest.replace(':', '-')),
    );
  if (type === 'checkpoint.saved') paths = data.files.map(({ path }) => path);
  if (type === 'report.written' || type === 'evidence.recorded') paths = [data.path];
  if (type === 'evidence.recorded' && data.kind === 'folder')
    paths = JSON.parse(blob(data.digest)).map(({ path }) => join(data.path, path));
  return [...blobs, ...paths.map((path) => resolve(folder, path))];
}

/**
 * Gives each case of something that was relied on before it was synced, with the counts of what was checked.
 * `run` is `{root, home, folder, existing, events, blob}`, where `existing` lists what was there before the trace.
 */
export function checkSyncOrder(trace, run) {
  const disk = new Durability(run.existing);
  const [log, anchor] = [join(run.home, 'ledger.db-wal'), join(run.home, 'anchors/ledger.anchor')];
  const unwritten = new Map(run.events.map((event) => [event.prev, event]));
  const found = { problems: [], calls: 0, files: 0, anchors: 0, guards: 0 };
  const requireDurable = (file, before) => {
    const risk = disk.risk(file);
    if (risk) found.problems.push(`${before} came before ${file} was safe: ${risk}`);
  };
  for (const call of trace.split('\n').flatMap((line) => parse(line, run.folder))) {
    const { name, paths, rest } = call;
    if (CHANGES.split(',').includes(name) && paths.at(-1)?.startsWith(run.root)) found.calls++;
    // An event is taken to be written when the first page that holds it goes to the log.
    for (const [, prev] of paths[0] === log ? rest.matchAll(/\\"prev\\":\\"([0-9a-f]{64})/g) : []) {
      const event = unwritten.get(prev);
      unwritten.delete(prev);
      for (const file of event ? filesNamedBy(event, run) : []) {
        requireDurable(file, `event ${event.seq} (${event.type})`);
        found.files++;
      }
    }
    if (paths[1]?.endsWith('.anchor')) {
      requireDurable(log, 'an anchor');
      found.anchors++;
    }
    if (name === 'execve' && paths[0].endsWith('/tritium-guard') && rest.includes('"--folder"')) {
      for (const file of [log, anchor]) requireDurable(file, 'a guard');
      found.guards++;
    }
    if (paths[1] && disk.unsyncedBytes.has(paths[0]))
      found.problems.push(`${paths[1]} was named before it was synced`);
    disk.follow(call);
  }
  found.problems.push(...[...unwritten.values()].map(({ seq }) => `event ${seq} is not in the trace`));
  return found;
}
