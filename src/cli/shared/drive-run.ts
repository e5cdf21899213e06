/** Submits a run and follows it to its end. Plans and recipes all come through here. */
import { fstatSync } from 'node:fs';
import { userInfo } from 'node:os';
import { Client } from '../../client/client.js';
import { withReader } from '../../client/ledger-reader.js';
import { TritiumError } from '../../errors.js';
import type { Submission } from '../../events/frozen-plan.js';
import type { LedgerEvent } from '../../events/vocabulary.js';
import { readTextIfPresent } from '../../platform/files/durable.js';
import { readNote } from '../../platform/files/text.js';
import { temporaryHomeWarning } from '../../platform/home-safety.js';
import type { Home } from '../../platform/home.js';
import {
  hasUserManager,
  holdsSession,
  lingers,
  logoutKillsSession,
  systemdTool,
  userUnitOf,
} from '../../platform/systemd.js';
import type { RunStatus } from '../../projections/status.js';
import { ProgressView } from '../../views/progress.js';
import { logTail } from './failure-log.js';
import { LiveLogs, POLL_MS, tailStart } from './live-logs.js';

const LINES_ON_ATTACHING = 10;

export interface DriveOptions {
  readonly detach?: boolean;
  readonly fresh?: boolean;
  readonly frozen?: boolean;
  readonly rewind?: number;
  readonly acceptEnvironment?: string;
  /** The path of a predecessor's carry, and the verifier key that must have signed it. */
  readonly budgetCarry?: string;
  readonly carryKey?: string;
  /** The environment for stages. The default is this process's. */
  readonly environment?: NodeJS.ProcessEnv;
  /** Where to show what the stages print, in place of their progress. */
  readonly logStream?: NodeJS.WriteStream;
  /** Lines to say once the run is under way. */
  readonly opening?: readonly string[];
}

/** The run stopped without completing. */
export class RunStopped extends TritiumError {
  constructor(readonly status: RunStatus) {
    const { kind, message, ...fields } = status.failure ?? {
      kind: 'stopped',
      message: `run ${status.id} is ${status.state}; repeat the command to resume it`,
    };
    super(kind, message, fields);
  }
}

/** The first signal pauses the run, even if the run has no id yet. A second signal exits without waiting. */
function pauseOnSignals(client: Client, run: Promise<string>, view: ProgressView): () => void {
  const signals = ['SIGINT', 'SIGTERM'] as const;
  const restore = (): void => signals.forEach((signal) => process.off(signal, pause));
  const pause = (): void => {
    restore();
    view.say('pausing; stages have their grace period to stop');
    // If either request fails, `submitAndFollow` reports it.
    run.then((id) => client.pause(id)).catch(() => undefined);
  };
  signals.forEach((signal) => process.on(signal, pause));
  return restore;
}

/** What a followed run is shown on: progress on standard error, and perhaps the stages' own output. */
class Display {
  readonly view: ProgressView;
  logs: LiveLogs | undefined;
  /** Whether the stages' output goes where the progress does. */
  readonly isShared: boolean;

  constructor(readonly output: (NodeJS.WriteStream & { fd?: number }) | undefined) {
    const { stderr } = process;
    const [theirs, ours] = [output?.fd, stderr.fd].map((fd) =>
      fd === undefined ? undefined : fstatSync(fd),
    );
    this.isShared = theirs !== undefined && theirs.dev === ours?.dev && theirs.ino === ours.ino;
    const write = (text: string): boolean => stderr.write((this.logs?.takeLineBreak() ?? '') + text);
    this.view = new ProgressView(this.isShared ? { isTTY: stderr.isTTY, write } : stderr);
  }
}

/** Follows a run, and shows the end of each failed launch's log, including a failed service's. */
async function follow(client: Client, run: RunStatus, after: number, display: Display): Promise<RunStatus> {
  const { view, output, isShared } = display;
  const logs = (display.logs = output && new LiveLogs(client.home, run, output));
  const running = logs ? await withReader((reader) => reader.openLaunchesOf(run.id), client.home.path) : [];
  const isAttaching = run.stages.some(({ state }) => state === 'running');
  for (const launch of isAttaching ? running : [])
    logs?.open(launch, { from: (path) => tailStart(path, LINES_ON_ATTACHING, '\r\n') });
  view.startFrom(run);
  const shown = new Set<number>();
  const showLog = (launch: number, heading?: string): void => {
    const lines = shown.has(launch) || isShared ? [] : logTail(client.home, run, launch);
    shown.add(launch);
    if (heading !== undefined && lines.length > 0) view.say(heading);
    for (const line of lines) view.say(`  | ${line}`);
  };
  const onEvent = (event: LedgerEvent): void => {
    if (event.type === 'launch.started') logs?.open(event.data.launch);
    if (event.type === 'launch.ended') logs?.close(event.data.launch);
    if (!isShared || event.type !== 'stage.progress') view.show(event);
    if (event.type === 'stage.failed' && event.data.failure.kind === 'stage') showLog(event.data.launch);
  };
  const polling = logs && setInterval(() => logs.poll(), POLL_MS);
  const final = await client.follow(run.id, { after, onEvent }).finally(() => {
    clearInterval(polling);
    logs?.closeAll();
  });
  const failed =
    final.state === 'failed' && (await withReader((reader) => reader.failedLaunch(final), client.home.path));
  if (failed) showLog(failed.launch, `the log of ${failed.name} ends:`);
  return final;
}

async function submitAndFollow(
  submission: Submission,
  options: DriveOptions,
  client: Client,
): Promise<RunStatus> {
  const { detach, fresh, frozen, rewind, budgetCarry, carryKey, environment, acceptEnvironment } = options;
  if (carryKey !== undefined && budgetCarry === undefined)
    throw new TritiumError('input', '--carry-key checks a carry; name that with --budget-carry');
  const display = new Display(options.logStream);
  const { view } = display;
  const carry =
    budgetCarry === undefined
      ? undefined
      : {
          note: readNote(budgetCarry, 'budget carry'),
          key: carryKey && (await import('../../audit/trust.js')).readKey(carryKey, '--carry-key'),
        };
  const submitting = client.submit(submission, {
    fresh,
    frozen,
    rewind,
    carry,
    environment,
    acceptEnvironment,
  });
  const id = submitting.then(({ status }) => status.id);
  id.catch(() => undefined);
  const restoreSignals = pauseOnSignals(client, id, view);
  try {
    const { status, after, notices } = await submitting;
    const isActive = status.state === 'running' || status.state === 'queued';
    view.say(
      `run ${status.name} (${status.id}) is ${status.state}${notices.map((text) => `; ${text}`).join('')}`,
    );
    for (const line of isActive ? (options.opening ?? []) : []) view.say(line);
    const warning = temporaryHomeWarning(client.home, status.folder);
    if (warning !== undefined) view.say(warning);
    if (detach && isActive) {
      const notice = await surviveLogout(client.home);
      if (notice !== undefined) view.say(notice);
      return status;
    }
    const final = await follow(client, status, after, display);
    if (final.state !== 'completed') throw new RunStopped(final);
    return final;
  } finally {
    restoreSignals();
    view.finish();
  }
}

/** Throws unless the run completed, or was detached and is still active. */
export function driveRun(
  submission: Submission,
  options: DriveOptions = {},
  client = new Client(),
): Promise<RunStatus> {
  return client.connected(() => submitAndFollow(submission, options, client));
}

/** Tries to keep a detached run alive after its user's last logout. Returns a notice for the user, if there is one. */
async function surviveLogout(home: Home): Promise<string | undefined> {
  const unit = hasUserManager() ? userUnitOf(Number(readTextIfPresent(home.pidFile))) : undefined;
  if (!unit) return undefined;
  if (unit.isSession) {
    return (await logoutKillsSession())
      ? `it will be stopped when you log out, since the daemon is in ${unit.name} and logind has KillUserProcesses on; run tritiumd as a service (\`tritium units\`)`
      : undefined;
  }
  if ((await lingers()) || (holdsSession(unit.name) && !(await logoutKillsSession()))) return undefined;
  const { username } = userInfo();
  if ((await systemdTool('loginctl', '--no-ask-password', 'enable-linger', username)) !== undefined)
    return 'turned on linger for your account, so that the run continues after you log out; `loginctl disable-linger` turns it off';
  return `it will be stopped, with its grace, when your last login ends; to keep it going, run \`sudo loginctl enable-linger ${username}\``;
}
