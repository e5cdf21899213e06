/** The routes of `tritium ui`, and their queries. It imports nothing, since the browser loads it too. */

/** Each view is a page at its path, and JSON at `/api` and that path. `:run` is a run's id. */
export const VIEWS = {
  runs: '/',
  compare: '/compare',
  run: '/runs/:run',
  logs: '/runs/:run/logs',
  sources: '/runs/:run/sources',
  outputs: '/runs/:run/outputs',
  events: '/runs/:run/events',
} as const;

export type ViewName = keyof typeof VIEWS;

/** Server-sent events. Each message is a `Change` in JSON, and one comes at least every `HEARTBEAT_MS`. */
export const STREAM = '/api/stream';
export const HEARTBEAT_MS = 5000;
/** A POST starts verifying the run, unless that is under way. It and a GET answer with a `Verifying`. */
export const VERIFY = '/api/runs/:run/verify';

/** The query of each view. An empty value counts as none. */
export interface Queries {
  runs: {
    /** Words that must all be in a row's name, id, state, folder or parameters, and comparisons such as `lr<0.01`. */
    q?: string;
    /** These three are written as for `tritium runs`. */
    state?: string;
    since?: string;
    sort?: string;
    columns?: string;
    members?: boolean;
    /** Counts from 1. */
    page?: number;
  };
  compare: CurveQuery & {
    /** The `key` of each row. */
    run: string[];
    x?: 'step' | 'time';
    /** What to plot against each other. */
    param?: string;
    metric?: string;
  };
  run: CurveQuery & PastQuery;
  logs: PastQuery & {
    /** By default, the newest. */
    launch?: number;
    /** Only lines that have this text, in any case. */
    q?: string;
    /** The lines before this offset. By default, the last ones. */
    before?: number;
  };
  sources: PastQuery & { path?: string; q?: string; page?: number };
  /** With `path`, that output's files and ancestry. */
  outputs: PastQuery & { path?: string; page?: number };
  events: PastQuery & {
    /** The start of a type, or `all`. By default, every type but a launch's routine reports. */
    type?: string;
    /** The events before this seq. By default, the newest. */
    before?: number;
  };
}

export interface PastQuery {
  /** Shows the run as it stood after the event with this seq. */
  at?: number;
}

/** Curves are smoothed and cut to the range before they are thinned for the screen. */
export interface CurveQuery {
  /** The weight of a moving average, from 0 to 0.999. */
  smoothing?: number;
  /** The range of x in which to keep full detail. Points outside it are kept more sparsely. */
  from?: number;
  to?: number;
}

export function pathOf<View extends ViewName>(
  view: View,
  query: Partial<Queries[View]> = {},
  run = '',
): string {
  const search = new URLSearchParams();
  for (const [name, given] of Object.entries(query) as [string, string | number | boolean | undefined][])
    for (const value of [given ?? []].flat())
      if (value !== '' && value !== false) search.append(name, String(value));
  return VIEWS[view].replace(':run', encodeURIComponent(run)) + (search.size > 0 ? `?${String(search)}` : '');
}

export interface Change {
  /** The runs whose views have changed, or `all`. It is empty in a heartbeat. Any other changes the table too. */
  runs: string[] | 'all';
  /** Whether a daemon is running. */
  daemon: boolean;
}
