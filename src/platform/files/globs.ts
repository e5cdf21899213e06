/** Globs with `*`, `?`, `[a-z]`, `{a,b}` and `**`. They match hidden names too. */
import picomatch from 'picomatch';

export function hasWildcard(name: string): boolean {
  return /[*?]|\[.+\]|\{.*,/.test(name);
}

function compile(glob: string): (path: string) => boolean {
  // picomatch would read these characters as a regular expression's.
  const escaped = glob.replace(/\\.|[()|"]/g, (found) => (found.length > 1 ? found : `\\${found}`));
  return picomatch(escaped, { dot: true, nonegate: true, noextglob: true, posix: true });
}

/** Its methods take relative paths without a final slash. */
export class Glob {
  private readonly matches: (path: string) => boolean;
  /** A test for each name before the first part that can span several folders. */
  private readonly leading: ((name: string) => boolean)[];
  private readonly spansFolders: boolean;

  constructor(glob: string) {
    const parts = glob.split('/');
    const spanning = parts.findIndex((part) => /\*\*|\{[^}]*$|\{[^}]*\{/.test(part));
    this.matches = compile(glob);
    this.spansFolders = spanning >= 0;
    this.leading = parts.slice(0, spanning < 0 ? -1 : spanning).map(compile);
  }

  /** Whether it matches the path, or a folder above it. */
  covers(path: string): boolean {
    for (let end = path.length; end > 0; end = path.lastIndexOf('/', end - 1))
      if (this.matches(path.slice(0, end))) return true;
    return false;
  }

  /** Whether it could match something inside this folder. */
  reachesInto(folder: string): boolean {
    return folder.split('/').every((name, depth) => this.leading[depth]?.(name) ?? this.spansFolders);
  }
}
