/** A launch gets its submitter's umask, niceness, CPUs and resource limits, as far as this daemon may give them. */
import { execFile } from 'node:child_process';
import { promisify } from 'node:util';
import { z } from 'zod';
import { count } from '../events/values.js';
import { PRIVATE_UMASK } from '../platform/files/umask.js';
import { builtPath } from '../platform/installation.js';
import { os, type ProcessSettings } from '../platform/os.js';

/** Null is no limit. */
const limit = count.nullable();
type Limit = z.infer<typeof limit>;

export const processSettings = z.strictObject({
  umask: count.max(0o777),
  niceness: z.int().min(-20).max(19),
  cpus: z.array(count.max(8191)).min(1).max(8192),
  limits: z.record(z.string().regex(/^[a-z]{2,16}$/), z.tuple([limit, limit])),
}) satisfies z.ZodType<ProcessSettings>;

/** Shells and service managers differ in limits that no program comes near, such as a million open files. */
const AMPLE: Readonly<Record<string, number>> = {
  nofile: 65_536,
  nproc: 4096,
  sigpending: 4096,
  core: 0,
  msgqueue: 0,
  nice: 0,
  rtprio: 0,
};

interface DaemonProcess {
  /** The settings that it was started with. */
  readonly started: ProcessSettings;
  /** They are then those of whichever command came first. Otherwise someone chose them, and they are bounds. */
  readonly isOnDemand: boolean;
}

let daemon: DaemonProcess | undefined;

/** Call it before the daemon creates any file. */
export function becomeDaemon({ isOnDemand }: Pick<DaemonProcess, 'isOnDemand'>): void {
  daemon = { started: os().processSettings(), isOnDemand };
  process.umask(PRIVATE_UMASK);
}

/** A hook has no submitter, and an earlier release saved no settings. Both get the daemon's as it was started. */
export function umaskOf(wanted: ProcessSettings | undefined): number | undefined {
  return (wanted ?? daemon?.started)?.umask;
}

function lower(left: Limit, right: Limit): Limit {
  return left === null ? right : Math.min(left, right ?? left);
}

function within(bounds: ProcessSettings, wanted: ProcessSettings): ProcessSettings {
  const cpus = wanted.cpus.filter((cpu) => bounds.cpus.includes(cpu));
  const limits = Object.entries(wanted.limits).map(([name, [soft, hard]]): [string, [Limit, Limit]] => {
    const most = bounds.limits[name]?.[1] ?? null;
    return [name, [lower(soft, most), lower(hard, most)]];
  });
  return {
    umask: wanted.umask,
    niceness: Math.max(wanted.niceness, bounds.niceness),
    cpus: cpus.length > 0 ? cpus : bounds.cpus,
    limits: Object.fromEntries(limits),
  };
}

/** The niceness comes before the limits, one of which may be what allows it. */
function wordsOf({ umask, niceness, cpus, limits }: ProcessSettings): string[] {
  const named = Object.entries(limits).map(
    ([name, pair]) => `${name}=${pair.map((each) => each ?? -1).join()}`,
  );
  return [`umask=${umask}`, `niceness=${niceness}`, `cpus=${cpus.join()}`, ...named];
}

/** The words that go before a command, so that it runs with these settings. */
export function settingsPrefix(wanted: ProcessSettings | undefined): string[] {
  if (!daemon) return [];
  const { started, isOnDemand } = daemon;
  const words = wanted ? wordsOf(isOnDemand ? wanted : within(started, wanted)) : [`umask=${started.umask}`];
  return [builtPath('tritium-exec'), ...words, '--'];
}

/** What the daemon's own settings would hold a launch back from, in words, by each setting's name. */
function beyond(own: ProcessSettings, wanted: ProcessSettings): Map<string, string> {
  const given = within(own, wanted);
  const found = new Map<string, string>();
  if (given.niceness !== wanted.niceness)
    found.set('niceness', `niceness ${given.niceness}, not ${wanted.niceness}`);
  if (given.cpus.join() !== wanted.cpus.join()) found.set('cpus', 'only the CPUs that it may use');
  for (const [name, [soft]] of Object.entries(wanted.limits)) {
    const got = given.limits[name]?.[0] ?? null;
    if (got !== soft && got !== null && got < (AMPLE[name] ?? Infinity))
      found.set(name, `a limit of ${got} on ${name}, not ${soft ?? 'unlimited'}`);
  }
  return found;
}

/** Only a trial shows what the kernel allows, since privileges, cpusets and RLIMIT_NICE all have a say. */
async function shortfalls(wanted: ProcessSettings | undefined): Promise<string[]> {
  if (!daemon || !wanted) return [];
  const found = beyond(daemon.started, wanted);
  if (!daemon.isOnDemand || found.size === 0) return [...found.values()];
  const { stdout } = await promisify(execFile)(builtPath('tritium-exec'), wordsOf(wanted));
  return stdout.split('\n').flatMap((name) => found.get(name) ?? []);
}

/** Whether a daemon that this submitter started would serve it better than this one, which a command started. */
export async function needsNewDaemon(wanted: ProcessSettings | undefined): Promise<boolean> {
  if (!daemon?.isOnDemand || !wanted) return false;
  const { limits } = daemon.started;
  const needsHigherLimit = Object.entries(wanted.limits).some(
    ([name, [, hard]]) => lower(hard, limits[name]?.[1] ?? null) !== hard,
  );
  return needsHigherLimit || (await shortfalls(wanted)).length > 0;
}

/** What to tell a submitter whose settings cannot all be had. */
export async function settingsNotice(wanted: ProcessSettings | undefined): Promise<string | undefined> {
  const unmet = await shortfalls(wanted);
  if (unmet.length === 0) return undefined;
  const remedy = daemon?.isOnDemand
    ? 'once no run is under way, `tritium run` replaces it'
    : 'change its unit, or how it is started';
  return `the daemon can give stages ${unmet.join(', and ')}; ${remedy}`;
}
