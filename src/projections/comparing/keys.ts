/** Keys name a column, a parameter or a metric of rows. Rows are sorted and filtered by them. */
import { isSameParam, isSameValue, paramValue, type Param } from './params.js';
import { SECONDS_PER_HOUR, shownState, type RunRow, type Totals } from './rows.js';

const COLUMNS = {
  id: (row) => row.id,
  name: (row) => row.name,
  member: (row) => row.member ?? undefined,
  state: shownState,
  date: (row) => row.startedAt,
  time: (row) => row.seconds,
  gpu_hours: (row) => row.gpuSeconds / SECONDS_PER_HOUR,
  folder: (row) => row.folder,
} satisfies Record<string, (row: RunRow) => Param | undefined>;

export type ColumnName = keyof typeof COLUMNS;
export type Key =
  | { readonly kind: 'column'; readonly name: ColumnName }
  | { readonly kind: 'param' | 'metric'; readonly name: string };

export const COLUMN_NAMES = Object.keys(COLUMNS) as ColumnName[];

/** The names that JSON and the table's headings have for some columns. */
const ALIASES = new Map([
  ['started_at', 'date'],
  ['seconds', 'time'],
  ['gpu-h', 'gpu_hours'],
  ['gpu-hours', 'gpu_hours'],
]);

export function column(name: ColumnName): Key {
  return { kind: 'column', name };
}

export function isSameKey(left: Key, right: Key): boolean {
  return left.kind === right.kind && left.name === right.name;
}

/** Undefined if the row has no such value. */
export function valueAt(row: RunRow, key: Key): Param | undefined {
  if (key.kind === 'column') return COLUMNS[key.name](row);
  return (key.kind === 'param' ? row.params : row.metrics).get(key.name);
}

/** The value as it is compared. It is undefined for null and NaN too. */
export function comparableAt(row: RunRow, key: Key): string | number | boolean | undefined {
  const value = valueAt(row, key);
  if (value === undefined || value === null || (key.kind === 'metric' && value === 'NaN')) return undefined;
  if (key.kind === 'column') return value;
  return key.kind === 'metric' ? Number(value) : (paramValue(value) ?? undefined);
}

/** The parameters and metrics that some rows have. */
export class KeyIndex {
  readonly params = new Set<string>();
  readonly metrics = new Set<string>();

  constructor(private readonly rows: readonly RunRow[]) {
    const seen = new Set<string | undefined>();
    for (const row of rows) {
      if (!seen.has(row.paramNames)) for (const name of row.params.keys()) this.params.add(name);
      if (row.paramNames !== undefined) seen.add(row.paramNames);
      for (const name of row.metrics.keys()) this.metrics.add(name);
    }
  }

  /** Every key, as a user would type it. */
  titles(): string[] {
    const keys = [
      ...[...this.metrics].map((name): Key => ({ kind: 'metric', name })),
      ...COLUMN_NAMES.map(column),
      ...[...this.params].map((name): Key => ({ kind: 'param', name })),
    ];
    return keys.map((key) => this.titleOf(key));
  }

  /** The key's name, after `param.` or `metric.` if it alone could mean another key. */
  titleOf({ kind, name }: Key): string {
    const isShared =
      Object.hasOwn(COLUMNS, name) ||
      /^(param|metric)\./.test(name) ||
      (kind === 'param' ? this.metrics : this.params).has(name);
    return kind !== 'column' && isShared ? `${kind}.${name}` : name;
  }

  /**
   * A name means a column, or else a parameter, or else a metric. Where a number is wanted, the metric `loss` comes
   * before a parameter `loss` that names a function.
   */
  find(text: string, wantsNumber = true): Key | undefined {
    const [, prefix, rest = ''] = /^(param|metric)s?\.(.+)$/s.exec(text) ?? [];
    if (prefix === 'param' && this.params.has(rest)) return { kind: prefix, name: rest };
    if (prefix === 'metric' && this.metrics.has(rest)) return { kind: prefix, name: rest };
    const param: Key = { kind: 'param', name: text };
    if (Object.hasOwn(COLUMNS, text)) return column(text as ColumnName);
    const givesWay = (): boolean =>
      wantsNumber && !this.rows.some((row) => typeof comparableAt(row, param) === 'number');
    if (this.metrics.has(text) && (!this.params.has(text) || givesWay()))
      return { kind: 'metric', name: text };
    if (this.params.has(text)) return param;
    const lower = ALIASES.get(text.toLowerCase()) ?? text.toLowerCase();
    return Object.hasOwn(COLUMNS, lower) ? column(lower as ColumnName) : undefined;
  }
}

/** Rows that a query found. */
export interface RunList {
  readonly rows: readonly RunRow[];
  /** How many rows match. This and the totals include those beyond the limit. */
  readonly matching: number;
  readonly totals: Totals;
  /** The keys that the rows were sorted and filtered by. */
  readonly asked: readonly Key[];
  /** Only if the query chose them. */
  readonly columns: readonly Key[] | undefined;
  readonly index: KeyIndex;
  /** How many runs the home has. */
  readonly inHome: number;
}

export interface Order {
  readonly key: Key;
  readonly isDescending: boolean;
}

type Comparable = ReturnType<typeof comparableAt>;

let collator: Intl.Collator | undefined;

/** Numbers come before text, and missing values last, in either direction. */
function compare(left: Comparable, right: Comparable, isDescending: boolean): number {
  if (left === right) return 0;
  const rank = (value: Comparable): number => (typeof value === 'number' ? 0 : value === undefined ? 2 : 1);
  if (rank(left) !== rank(right)) return rank(left) - rank(right);
  const upwards =
    typeof left === 'number' && typeof right === 'number'
      ? left - right
      : (collator ??= new Intl.Collator('en', { numeric: true })).compare(String(left), String(right));
  return isDescending ? -upwards : upwards;
}

/** Sorts by each order in turn. Rows that tie keep their places. */
export function sortRows<Row extends RunRow>(rows: readonly Row[], orders: readonly Order[]): Row[] {
  return orders.reduceRight(
    (sorted, { key, isDescending }) =>
      sorted
        .map((row) => ({ row, value: comparableAt(row, key) }))
        .sort((left, right) => compare(left.value, right.value, isDescending))
        .map(({ row }) => row),
    [...rows],
  );
}

export type Condition = { readonly key: Key } & (
  | { readonly operator: '=' | '!='; readonly operand: string | number }
  | { readonly operator: '<' | '<=' | '>' | '>='; readonly operand: number }
);

/** A row that lacks the key meets no condition on it. */
export function meets(row: RunRow, { key, operator, operand }: Condition): boolean {
  const written = valueAt(row, key);
  if (written === undefined) return false;
  const isEqual = String(written) === operand || isSameValue(written, operand);
  if (operator === '=' || operator === '!=') return isEqual === (operator === '=');
  const value = comparableAt(row, key);
  if (typeof value !== 'number') return false;
  if (isEqual) return operator.endsWith('=');
  return operator.startsWith('<') ? value < (operand as number) : value > (operand as number);
}

/** How rows use one parameter. `first` and `recipe` are those of the first row that has it. */
interface ParamUse {
  readonly name: string;
  readonly first: Param;
  readonly recipe: string | null;
  count: number;
  varies: boolean;
  isGiven: boolean;
}

/** Trainers report these, and they differ in every run. */
const WHERE_IT_WROTE = /(^|[./_])((output|logging|log|save|root)_dir|run_name)$/;

/**
 * The parameters that tell rows apart, the most telling first: those that the user gave, then reported numbers, then
 * reported text. One that only repeats an earlier one is left out, as when `--lr` is reported as `learning_rate`.
 */
export function differingParams(rows: readonly RunRow[]): string[] {
  const seen = new Map<string, ParamUse>();
  const rowsOfRecipe = new Map<string | null, number>();
  for (const { params, given, recipe } of rows) {
    rowsOfRecipe.set(recipe, (rowsOfRecipe.get(recipe) ?? 0) + 1);
    for (const [name, value] of params) {
      const use = seen.get(name) ?? { name, first: value, recipe, count: 0, varies: false, isGiven: false };
      use.count++;
      use.varies ||= !isSameParam(use.first, value);
      use.isGiven ||= given.has(name);
      seen.set(name, use);
    }
  }
  // Scripts report different names, and recipes have different settings, so lacking one of those tells nothing.
  const isLacked = ({ isGiven, count, recipe }: ParamUse): boolean =>
    isGiven && count < (rowsOfRecipe.get(recipe) ?? 0);
  const rank = ({ varies, isGiven, first }: ParamUse): number => {
    if (!varies) return 2;
    return isGiven ? 0 : typeof first === 'string' ? 3 : 1;
  };
  const ranked = [...seen.values()]
    .filter((use) => (use.varies || isLacked(use)) && (use.isGiven || !WHERE_IT_WROTE.test(use.name)))
    .sort((left, right) => rank(left) - rank(right) || right.count - left.count);
  const repeats = (name: string, earlier: string): boolean =>
    rows.every(({ params }) => !params.has(name) || isSameParam(params.get(name), params.get(earlier)));
  const typed = ranked.filter(({ isGiven }) => isGiven);
  return ranked
    .filter(({ name, isGiven }) => isGiven || !typed.some((earlier) => repeats(name, earlier.name)))
    .map(({ name }) => name);
}
