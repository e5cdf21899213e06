/**
 * A series is what one writer reports under one name. Its key is fixed, but the name that users see is not: `loss`
 * becomes `trial_0/loss` once a second writer of the stage reports a `loss` too.
 */

export interface Series {
  /** The folder of an event file, or a part of the log. It is empty for the stage's own reports. */
  readonly writer: string;
  readonly name: string;
}

/** No path holds this character. */
const SEPARATOR = '\0';

/** The writer of a log's values. A second loop or kind of line gets a folder below it. */
export const PRINTED = 'printed';

export function seriesKey(name: string, writer = ''): string {
  return writer === '' && !name.includes(SEPARATOR) ? name : writer + SEPARATOR + name;
}

export function seriesOf(key: string): Series {
  const at = key.indexOf(SEPARATOR);
  return at < 0 ? { writer: '', name: key } : { writer: key.slice(0, at), name: key.slice(at + 1) };
}

export function isPrinted(key: string): boolean {
  return seriesOf(key).writer.split('/')[0] === PRINTED;
}

/** Is equal for `loss`, `Loss/train` and `train_loss_step`, and for `val_loss` and `eval/loss`. */
function meaningOf(name: string): string {
  const words = name.toLowerCase().split(/[/_.\s-]+/);
  return words
    .filter((word) => !/^(?:train|training|step|batch|epoch)$/.test(word))
    .map((word) => word.replace(/^(?:valid|validation|eval)$/, 'val').replace(/^accuracy$/, 'acc'))
    .sort()
    .join();
}

/** Returns a test for whether the spool or an event file gives a metric, among a stage's series. The log then need not. */
export function reportedExactly(keys: Iterable<string>): (name: string) => boolean {
  const exact = new Set(
    [...keys].filter((key) => !isPrinted(key)).map((key) => meaningOf(seriesOf(key).name)),
  );
  return (name) => exact.size > 0 && exact.has(meaningOf(name));
}

/** Returns the series that the log gave until an exact source took over. */
export function replacedSeries(keys: readonly string[]): Set<string> {
  const printed = keys.filter(isPrinted);
  const isExact = reportedExactly(printed.length > 0 ? keys : []);
  return new Set(printed.filter((key) => isExact(seriesOf(key).name)));
}

/** Returns how many leading folders all of the writers share. A lone writer keeps its last one. */
function sharedDepth(writers: readonly string[]): number {
  const [first = [], ...others] = writers.filter(Boolean).map((writer) => writer.split('/'));
  const differing = first.findIndex((part, depth) => others.some((other) => other[depth] !== part));
  if (differing >= 0) return differing;
  return writers.includes('') ? first.length - 1 : first.length;
}

/** Returns the shown name of each of one stage's series, by key. No two get the same. */
export function seriesNames(keys: Iterable<string>): Map<string, string> {
  const all = [...keys].map((key) => ({ key, ...seriesOf(key) }));
  const replaced = replacedSeries(all.map(({ key }) => key));
  const writers = new Map<string, string[]>();
  for (const { name, writer } of all.filter(({ key }) => !replaced.has(key))) {
    if (!writers.get(name)?.push(writer)) writers.set(name, [writer]);
  }
  const depths = new Map([...writers].map(([name, each]) => [name, sharedDepth(each)]));
  const taken = new Set(all.filter(({ writer }) => writer === '').map(({ name }) => name));
  const names = new Map<string, string>();
  for (const { key, name, writer } of all) {
    let shown = [...writer.split('/').slice(replaced.has(key) ? 0 : depths.get(name)), name].join('/');
    if (writer === '') shown = name;
    else while (taken.has(shown)) shown = `${writer}/${shown}`;
    taken.add(shown);
    names.set(key, shown);
  }
  return names;
}
