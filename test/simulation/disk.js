/**
 * A file system in memory that keeps only POSIX's promises: a file's bytes are safe once it is synced, and its
 * name once its folder is. A power cut keeps or loses each of the rest by chance.
 */
export const ROOT = '/simulated';

export function systemError(code, path) {
  return Object.assign(new Error(`${code}: ${path}`), { code, errno: -1 });
}

const MAX_REMEMBERED_PATHS = 2000;
const namesByPath = new Map();

function namesIn(path) {
  let names = namesByPath.get(path);
  if (names) return names;
  if (namesByPath.size === MAX_REMEMBERED_PATHS) namesByPath.clear();
  namesByPath.set(path, (names = []));
  for (const name of path.split('/')) {
    if (name === '..') names.pop();
    else if (name !== '' && name !== '.') names.push(name);
  }
  return names;
}

export class Disk {
  #changes = 0;

  constructor() {
    this.top = this.#node({ isFolder: true });
    this.makeFolders(ROOT);
    this.sync(this.top);
  }

  #node({ isFolder }) {
    const changed = ++this.#changes;
    const [entries, safeEntries] = isFolder ? [new Map(), new Map()] : [null, null];
    return { ino: changed, changed, entries, safeEntries, text: '', safeText: '', locks: null };
  }

  /** With `followsLast` false, a link at the end of the path stands for itself. */
  find(path, followsLast = true) {
    const names = namesIn(path);
    let node = this.top;
    for (let index = 0; node && index < names.length; index++) {
      node = node.entries?.get(names[index]);
      if (node?.link === undefined || (!followsLast && index === names.length - 1)) continue;
      node = this.find(`/${names.slice(0, index).join('/')}/${node.link}`);
    }
    return node;
  }

  get(path, followsLast) {
    const node = this.find(path, followsLast);
    if (!node) throw systemError('ENOENT', path);
    return node;
  }

  /** What is at the path now, if no power cut could take it away or change it. */
  findSafe(path) {
    let node = this.top;
    for (const name of namesIn(path)) node = node?.safeEntries?.get(name);
    return node && node === this.find(path) && node.text === node.safeText ? node : undefined;
  }

  #link(path, node) {
    const cut = path.lastIndexOf('/');
    const folder = this.get(path.slice(0, cut));
    if (node) folder.entries.set(path.slice(cut + 1), node);
    else folder.entries.delete(path.slice(cut + 1));
    folder.changed = ++this.#changes;
    return node;
  }

  makeFolder(path) {
    if (this.find(path)) throw systemError('EEXIST', path);
    this.#link(path, this.#node({ isFolder: true }));
  }

  /** Returns the first that it had to make. */
  makeFolders(path) {
    if (this.find(path)) return undefined;
    const first = this.makeFolders(path.slice(0, path.lastIndexOf('/')));
    this.makeFolder(path);
    return first ?? path;
  }

  touch(path) {
    return this.find(path) ?? this.#link(path, this.#node({ isFolder: false }));
  }

  /** The link's text is relative. */
  symlink(link, path) {
    if (this.find(path, false)) throw systemError('EEXIST', path);
    this.#link(path, Object.assign(this.#node({ isFolder: false }), { link }));
  }

  write(path, text) {
    return Object.assign(this.touch(path), { text, changed: ++this.#changes });
  }

  append(path, text) {
    return this.write(path, this.touch(path).text + text);
  }

  rename(from, to) {
    this.#link(to, this.get(from, false));
    this.remove(from);
  }

  remove(path) {
    if (this.find(path, false)) this.#link(path, undefined);
  }

  sync(node) {
    if (node.entries) node.safeEntries = new Map(node.entries);
    else node.safeText = node.text;
  }

  /** Syncs the path, and each folder above it up to `through`. */
  syncUp(path, through = ROOT) {
    this.sync(this.get(path));
    if (path !== through) this.syncUp(path.slice(0, path.lastIndexOf('/')), through);
  }

  /** The paths of the files at or below a path. */
  filesAt(path, node = this.find(path)) {
    if (!node?.entries) return node ? [path] : [];
    return [...node.entries].flatMap(([name, child]) => this.filesAt(`${path}/${name}`, child));
  }

  /** Each unsynced change has the chance `survival`. Returns the number that were lost. */
  cutPower(random, survival, node = this.top) {
    if (!node.entries) return this.#tear(random, survival, node);
    // A file server is another machine, and has its own power.
    if (node.isShared) survival = 1;
    let lost = 0;
    for (const name of new Set([...node.entries.keys(), ...node.safeEntries.keys()])) {
      const safe = node.safeEntries.get(name);
      if (node.entries.get(name) === safe || random.chance(survival)) continue;
      if (safe) node.entries.set(name, safe);
      else node.entries.delete(name);
      lost++;
    }
    this.sync(node);
    for (const child of node.entries.values()) lost += this.cutPower(random, survival, child);
    return lost;
  }

  #tear(random, survival, file) {
    const { text, safeText } = file;
    if (text !== safeText && !random.chance(survival)) {
      const least = text.startsWith(safeText) ? safeText.length : 0;
      file.text = random.chance(0.5) ? safeText : text.slice(0, random.between(least, text.length - 1));
      file.changed = ++this.#changes;
    }
    this.sync(file);
    return Number(file.text !== text);
  }
}
