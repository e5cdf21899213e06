/** `tritiumd`: runs in the foreground until it is stopped. */
import { writeSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { setFlagsFromString } from 'node:v8';
import { Command, InvalidArgumentError, Option } from 'commander';
import { EXIT_STATUS, type Failure } from '../errors.js';
import { parseDuration } from '../formats/durations.js';
import { pathIdentity } from '../platform/files/paths.js';
import { Home } from '../platform/home.js';
import { packageVersion } from '../platform/installation.js';
import { becomeDaemon } from '../protocol/process-settings.js';
import { loadRules } from '../recipes/index.js';
import { Daemon, type DaemonOptions } from './daemon.js';
import { standardErrorLog, toFailure, type Log } from './log.js';
import { stopStages } from './run/orphans.js';
import { Server } from './server.js';
import { enterOwnScope, SCOPE_STOP_SIGNAL } from './services/own-scope.js';
import { ServiceManager } from './services/service-manager.js';

export { replaceLostLedger } from './home.js';

const REFUSING_MS = 300;

interface Flags {
  readonly folder?: string[];
  readonly onDemand?: number;
  readonly stopStages?: boolean;
}

function duration(text: string): number {
  const milliseconds = parseDuration(text);
  if (milliseconds === undefined) throw new InvalidArgumentError('Write it like 30s.');
  return milliseconds;
}

function parseFlags(argv: readonly string[]): Flags {
  return new Command('tritiumd')
    .description('Serves the ledger in $TRITIUM_HOME. On SIGTERM it leaves running stages to their guards.')
    .version(packageVersion())
    .option('--folder <dir...>', 'accept runs only in these folders')
    .option(
      '--stop-stages',
      'instead of serving, stop the running stages as for a shutdown, and wait for them',
    )
    .addOption(
      new Option('--on-demand <idle>', 'started by a client; exit after this long idle')
        .argParser(duration)
        .hideHelp(),
    )
    .exitOverride(({ exitCode }) => process.exit(exitCode === 0 ? 0 : EXIT_STATUS.input))
    .parse(argv)
    .opts();
}

/** Tells the client that started this daemon why it will not serve. */
async function tellWaitingClient(
  { home, log, manager, idleMs }: DaemonOptions,
  refusal: Failure,
): Promise<void> {
  if (idleMs !== undefined) writeSync(1, JSON.stringify(refusal));
  if (manager.passedSocket === undefined) return;
  const notice = { leaving: { replace: false, refusal } };
  const server = new Server(home, log, () => Promise.resolve());
  server.stopAnswering(notice);
  await server.listen(manager.passedSocket);
  await sleep(REFUSING_MS);
  await server.close(notice);
}

async function start(options: DaemonOptions): Promise<Daemon> {
  becomeDaemon({ isOnDemand: options.idleMs !== undefined });
  if (options.idleMs !== undefined) await enterOwnScope(options.log);
  return Daemon.start(options);
}

async function serve(options: DaemonOptions): Promise<Failure | undefined> {
  const starting = start(options);
  const received = new Set<NodeJS.Signals>();
  for (const signal of ['SIGTERM', 'SIGINT', 'SIGHUP', SCOPE_STOP_SIGNAL] as const) {
    process.on(signal, () => {
      received.add(signal);
      starting.then((daemon) => daemon.stop(`it got ${signal}`)).catch(() => undefined);
    });
  }
  try {
    const failure = await (await starting).stopped;
    // A guard that was started just as the scope was stopped has missed the signal.
    if (!failure && received.has(SCOPE_STOP_SIGNAL)) await stopStages(options.home, options.log);
    return failure;
  } catch (error) {
    const failure = toFailure(error, options.log);
    await tellWaitingClient(options, failure).catch(() => undefined);
    return failure;
  }
}

function stopForShutdown(home: Home, log: Log): Promise<Failure | undefined> {
  return stopStages(home, log).then(
    () => undefined,
    (error: unknown) => toFailure(error, log),
  );
}

export async function main(argv: readonly string[]): Promise<never> {
  const flags = parseFlags(argv);
  const log = standardErrorLog();
  const manager = new ServiceManager(process.env, log);
  const workFolders = (flags.folder ?? []).map((path) => pathIdentity(path));
  const home = new Home();
  // A daemon must not keep the folder that it was started in from being unmounted.
  process.chdir('/');
  // V8 would let garbage grow to three times the live data, which a walk of a large input soon reaches.
  setFlagsFromString('--heap-growing-percent=50');
  const failure = flags.stopStages
    ? await stopForShutdown(home, log)
    : await serve({ home, log, manager, workFolders, recipes: await loadRules(), idleMs: flags.onDemand });
  if (failure) log('error', failure.message);
  process.exit(failure ? EXIT_STATUS[failure.kind] : 0);
}
