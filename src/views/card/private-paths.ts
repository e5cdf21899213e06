/** Shortens the paths that lead out of a run's folder, since they name the operator's account and machine. */

/** Where a path may begin in a text. The `//` of a URL is no such place. */
const START = String.raw`(?<=^|[\s"'=,:;([]|file://)(?:~[\w.-]*|\.\.)?/(?!/)`;
const NAME = String.raw`[^\s/"',:;)\]]`;
/** A folder's name may hold spaces, but a space before a slash, dot or dash starts another word. */
const FOLDER = String.raw`(?:${NAME}+(?: (?![./~-])${NAME}+)*/+)`;
const PATH_IN_TEXT = new RegExp(`${START}${FOLDER}+${NAME}*`, 'g');

/** Keeps only the last name of such a path, or its part inside a hub cache. */
export function publicPath(path: string): string {
  if (!/^(\/|~|\.\.\/)/.test(path) || /^\.\.\/[^/]+$/.test(path)) return path;
  const names = path.split('/').filter(Boolean);
  const hub = names.findIndex((name) => /^(models|datasets)--/.test(name));
  const isHome = /^(home|Users)$/.test(names.at(-2) ?? '');
  return ['…', ...(isHome ? [] : names.slice(hub < 0 ? -1 : hub))].join('/');
}

/** Does the same for each path in a parameter's value or in a sentence. */
export function withPublicPaths(text: string): string {
  return text.replace(PATH_IN_TEXT, publicPath);
}
