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

/** A limit this high causes no warning. Shells and service managers differ in limits that no program comes near. */
const SUFFICIENT_LIMITS: Readonly<Record<string, number>> = {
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
  /** If so, it inherited those settings by chance. Otherwise someone chose them, and they are upper bounds. */
  readonly isOnDemand: boolean;
}

let daemon: DaemonProcess | undefined;

/** Remembers the settings that the daemon started with, and makes its files private. Call it before any is created. */
export function becomeDaemon({ isOnDemand }: Pick<DaemonProcess, 'isOnDemand'>): void {
  daemon = { started: os().processSettings(), isOnDemand };
  process.umask(PRIVATE_UMASK);
}

/** A launch's umask. Hooks, and runs that were saved without settings, get the one that the daemon started with. */
export function umaskOf(wanted: ProcessSettings | undefined): number | undefined {
  return (wanted ?? daemon?.started)?.umask;
}

function lower(left: Limit, right: Limit): Limit {
  return left === null ? right : Math.min(left, right ?? left);
}

function clamp(bounds: ProcessSettings, wanted: ProcessSettings): ProcessSettings {
  const cpus = wanted.cpus.filter((cpu) => bounds.cpus.includes(cpu));
  const limits = Object.entries(wanted.limits).map(([name, [soft, hard]]): [string, [Limit, Limit]] => {
    const max = bounds.limits[name]?.[1] ?? null;
    return [name, [lower(soft, max), lower(hard, max)]];
  });
  return {
    umask: wanted.umask,
    niceness: Math.max(wanted.niceness, bounds.niceness),
    cpus: cpus.length > 0 ? cpus : bounds.cpus,
    limits: Object.fromEntries(limits),
  };
}

/** The arguments of tritium-exec. The niceness is set first, since the new RLIMIT_NICE might forbid it. */
function execArguments({ umask, niceness, cpus, limits }: ProcessSettings): string[] {
  const named = Object.entries(limits).map(
    ([name, pair]) => `${name}=${pair.map((each) => each ?? -1).join()}`,
  );
  return [`umask=${umask}`, `niceness=${niceness}`, `cpus=${cpus.join()}`, ...named];
}

/** The arguments that go before a command, so that it runs with these settings. */
export function settingsPrefix(wanted: ProcessSettings | undefined): string[] {
  if (!daemon) return [];
  const { started, isOnDemand } = daemon;
  const args = wanted
    ? execArguments(isOnDemand ? wanted : clamp(started, wanted))
    : [`umask=${started.umask}`];
  return [builtPath('tritium-exec'), ...args, '--'];
}

/** Describes each wanted setting that exceeds the daemon's own, by the setting's name. */
function describeUnmet(own: ProcessSettings, wanted: ProcessSettings): Map<string, string> {
  const given = clamp(own, wanted);
  const found = new Map<string, string>();
  if (given.niceness !== wanted.niceness)
    found.set('niceness', `niceness ${given.niceness}, not ${wanted.niceness}`);
  if (given.cpus.join() !== wanted.cpus.join()) found.set('cpus', 'only the CPUs that it may use');
  for (const [name, [soft]] of Object.entries(wanted.limits)) {
    const got = given.limits[name]?.[0] ?? null;
    if (got !== soft && got !== null && got < (SUFFICIENT_LIMITS[name] ?? Infinity))
      found.set(name, `a limit of ${got} on ${name}, not ${soft ?? 'unlimited'}`);
  }
  return found;
}

/** The settings that a launch cannot get. Privileges, cpusets and RLIMIT_NICE all matter, so it takes a trial. */
async function unmetSettings(wanted: ProcessSettings | undefined): Promise<string[]> {
  if (!daemon || !wanted) return [];
  const found = describeUnmet(daemon.started, wanted);
  if (!daemon.isOnDemand || found.size === 0) return [...found.values()];
  const { stdout } = await promisify(execFile)(builtPath('tritium-exec'), execArguments(wanted));
  return stdout.split('\n').flatMap((name) => found.get(name) ?? []);
}

/** Whether a daemon that this submitter started would serve it better than this one, which a command started. */
export async function needsNewDaemon(wanted: ProcessSettings | undefined): Promise<boolean> {
  if (!daemon?.isOnDemand || !wanted) return false;
  const { limits } = daemon.started;
  const needsHigherLimit = Object.entries(wanted.limits).some(
    ([name, [, hard]]) => lower(hard, limits[name]?.[1] ?? null) !== hard,
  );
  return needsHigherLimit || (await unmetSettings(wanted)).length > 0;
}

/** What to tell a submitter whose settings cannot all be applied. */
export async function settingsNotice(wanted: ProcessSettings | undefined): Promise<string | undefined> {
  const unmet = await unmetSettings(wanted);
  if (unmet.length === 0) return undefined;
  const remedy = daemon?.isOnDemand
    ? 'once no run is under way, `tritium run` replaces it'
    : 'change its unit, or how it is started';
  return `the daemon can give stages ${unmet.join(', and ')}; ${remedy}`;
}
