/** One daemon's life: take the home, replay the ledger, serve, and shut down. */
import { existsSync, fstatSync, rmSync, statSync, writeFileSync } from 'node:fs';
import { interval } from 'rxjs';
import { errorMessage, TritiumError, type Failure } from '../errors.js';
import { probeIsolation } from '../executors/guard.js';
import { Executors } from '../executors/index.js';
import { replayAnchored } from '../ledger/anchored.js';
import { Ledger } from '../ledger/ledger.js';
import { systemClock } from '../platform/clock.js';
import { DigestCache } from '../platform/hashing/digest-cache.js';
import { protectTemporaryHome } from '../platform/home-safety.js';
import type { Home } from '../platform/home.js';
import { buildVersion } from '../platform/installation.js';
import { needsNewDaemon } from '../protocol/process-settings.js';
import type { Request } from '../protocol/requests.js';
import type { RulesByRecipe } from '../recipes/recipe.js';
import { takeHome, tidyHome } from './home.js';
import { EvidenceWatch } from './integrity/evidence-watch.js';
import { logEvent, type Log } from './log.js';
import { amend, previewAmendment } from './requests/amend.js';
import { carry, discard, halt } from './requests/control.js';
import { follow, type Follower } from './requests/follow.js';
import { finishCollections, gc } from './requests/gc.js';
import type { Scope } from './requests/scope.js';
import { signOutput } from './requests/sign-model.js';
import { attest, exportHead, rotate } from './requests/signing.js';
import { submit } from './requests/submit.js';
import { supersede } from './requests/supersede.js';
import { gcStore } from './requests/gc-store.js';
import { testHook } from './requests/test-hook.js';
import { DevicePool } from './run/devices.js';
import { Runners } from './run/runners.js';
import { Server } from './server.js';
import { Hooks } from './services/hook/hooks.js';
import { MetricsEndpoint } from './services/prometheus/endpoint.js';
import type { ServiceManager } from './services/service-manager.js';
import { Witnesses } from './services/witnesses.js';
import { SettingsFile } from './settings-file.js';

const HOUSEKEEPING_MS = 1000;
const PROTECT_HOME_MS = 60_000;
/** How long a daemon that a client started waits for that client before it resumes anything. */
const FIRST_REQUEST_MS = 3000;
/** Long enough for Prometheus, at its default interval, to see how the last run ended. */
const IDLE_WHILE_SCRAPED_MS = 120_000;

export interface DaemonOptions {
  readonly home: Home;
  readonly log: Log;
  readonly manager: ServiceManager;
  readonly workFolders: readonly string[];
  readonly recipes: RulesByRecipe;
  /** Set for a daemon that a client started. It exits after this long with nothing to do. */
  readonly idleMs?: number;
}

function dispatch(
  scope: Scope,
  witnesses: Witnesses,
  request: Exclude<Request, { verb: 'dismiss' }>,
  follower: Follower,
): Promise<unknown> {
  switch (request.verb) {
    case 'submit':
      return submit(scope, request);
    case 'follow':
      return follow(scope, request, follower);
    case 'halt':
      return halt(scope, request);
    case 'amend':
      return amend(scope, request);
    case 'preview-amendment':
      return previewAmendment(scope, request);
    case 'discard':
      return discard(scope, request);
    case 'carry':
      return carry(scope, request);
    case 'supersede':
      return supersede(scope, request);
    case 'attest':
      return attest(scope, request);
    case 'sign':
      return signOutput(scope, request);
    case 'export':
      return exportHead(scope, witnesses, request);
    case 'rotate':
      return rotate(scope, request);
    case 'gc':
      return gc(scope, request);
    case 'gc-store':
      return gcStore(scope, request);
    case 'test-hook':
      return testHook(scope, request);
    case 'probe-isolation':
      return probeIsolation();
  }
}

export class Daemon {
  /** Settles when the process should exit, with the failure that ends it, if any. */
  readonly stopped: Promise<Failure | undefined>;
  private finish: (failure: Failure | undefined) => void = () => undefined;
  private readonly server: Server;
  private readonly evidenceWatch: EvidenceWatch;
  private resumed: Promise<void> | undefined;
  private heardFromClient = false;
  private isShuttingDown = false;

  private constructor(
    private readonly options: DaemonOptions,
    private readonly scope: Scope,
    private readonly witnesses: Witnesses,
    private readonly homeLock: number,
  ) {
    this.stopped = new Promise((resolve) => (this.finish = resolve));
    this.server = new Server(options.home, options.log, (request, follower) =>
      this.handle(request, follower),
    );
    this.evidenceWatch = new EvidenceWatch(scope);
    scope.ledger.committed.subscribe({
      next: (events) => events.forEach((event) => logEvent(options.log, event)),
      error: (failure: TritiumError) => void this.shutDown(failure.message, { failure }),
    });
    witnesses.conflicts.subscribe((failure) => void this.shutDown(failure.message, { failure }));
  }

  static async start(options: DaemonOptions): Promise<Daemon> {
    const { home, log, manager, workFolders, recipes } = options;
    const homeLock = await takeHome(options);
    const replayed = await replayAnchored(home);
    if (replayed.head.seq > 1 && !existsSync(home.anchor)) {
      log(
        'warning',
        `${home.anchor} is missing, so only the anchors in run folders can show a rollback; it is written anew`,
      );
    }
    tidyHome(home);
    const ledger = Ledger.open(home, systemClock, replayed);
    const witnesses = new Witnesses(ledger, log);
    await witnesses.start();
    const context = {
      ledger,
      log,
      recipes,
      executors: new Executors({ clock: systemClock, log }),
      clock: systemClock,
      cache: new DigestCache(home.digestCache),
      devices: new DevicePool(ledger.state, systemClock().boot),
      settings: new SettingsFile(home, log),
    };
    await context.settings.refresh();
    const runners = new Runners(context);
    const [hooks, metrics] = [new Hooks(context, runners), new MetricsEndpoint(context)];
    await metrics.follow();
    const daemon = new Daemon(
      options,
      { ...context, runners, hooks, metrics, workFolders },
      witnesses,
      homeLock,
    );
    writeFileSync(home.pidFile, `${process.pid}\n`);
    protectTemporaryHome(home);
    finishCollections(daemon.scope);
    await daemon.server.listen(manager.passedSocket);
    daemon.beginServing();
    return daemon;
  }

  /** Shuts the daemon down. Stages keep running under their guards, and the next daemon adopts them. */
  stop(reason: string): void {
    void this.shutDown(reason, {});
  }

  private beginServing(): void {
    const { home, log, manager, idleMs } = this.options;
    log('info', `serving ${home.path} at event ${this.scope.ledger.head.seq}, as tritium ${buildVersion()}`);
    manager.notify(`READY=1\nSTATUS=serving ${home.path}`);
    manager.feedWatchdog();
    // The request that started this daemon may be a pause, which must come before any resume.
    const startedByClient = idleMs !== undefined || manager.passedSocket !== undefined;
    setTimeout(
      () => void (this.heardFromClient || this.resumeOnce()),
      startedByClient ? FIRST_REQUEST_MS : 0,
    );

    interval(PROTECT_HOME_MS).subscribe(() => protectTemporaryHome(home));

    let idleForMs = 0;
    interval(HOUSEKEEPING_MS).subscribe(() => {
      const { runners, hooks, metrics } = this.scope;
      void this.followSettings().then(() => hooks.poll());
      const idle = this.resumed && !this.server.hasClients && !runners.busy && !hooks.busy;
      idleForMs = idle ? idleForMs + HOUSEKEEPING_MS : 0;
      if (!this.ownsHome()) void this.shutDown('its home was deleted', { stopWork: true });
      else if (
        idleMs !== undefined &&
        idle &&
        idleForMs >= Math.max(idleMs, metrics.isOn ? IDLE_WHILE_SCRAPED_MS : 0)
      )
        void this.shutDown('it is idle', { replace: true });
    });
  }

  private async followSettings(): Promise<void> {
    await this.scope.settings.refresh();
    if (!this.isShuttingDown) await this.scope.metrics.follow();
  }

  private ownsHome(): boolean {
    return (
      statSync(this.options.home.daemonLock, { throwIfNoEntry: false })?.ino === fstatSync(this.homeLock).ino
    );
  }

  private resumeOnce(): Promise<void> {
    return (this.resumed ??= this.scope.runners.resumeInterrupted().then(() => this.scope.hooks.begin()));
  }

  private async handle(request: Request, follower: Follower): Promise<unknown> {
    // The first request comes from the command that started this daemon, so a replacement would be no better.
    const mayBeReplaced = this.heardFromClient && request.verb === 'submit';
    this.heardFromClient = true;
    if (mayBeReplaced && (await needsNewDaemon(request.process)) && !this.scope.runners.busy)
      await this.shutDown("it cannot give a submitter's niceness or limits", { replace: true });
    if (!this.isShuttingDown && this.scope.ledger.wasModifiedExternally()) {
      // Only a fresh replay can tell a harmless SQLite checkpoint from an older copy put back.
      await this.shutDown('something else wrote ledger.db', { replace: true });
    }
    if (request.verb === 'dismiss') return this.dismiss();
    if (request.verb === 'follow' || request.verb === 'test-hook') await this.resumeOnce();
    await this.followSettings();
    try {
      if (this.isShuttingDown)
        throw new TritiumError('unestablished', 'the daemon is stopping; repeat the command');
      return await dispatch(this.scope, this.witnesses, request, follower);
    } finally {
      if (!this.isShuttingDown) void this.resumeOnce();
    }
  }

  /** Exits for `tritium recover`, which needs the home to itself. */
  private dismiss(): null {
    if (this.scope.runners.busy) {
      throw new TritiumError(
        'held',
        'runs are under way in this home; pause them first (`tritium status` lists them)',
      );
    }
    void this.shutDown('a recovery needs its home', { replace: true });
    return null;
  }

  /** On a clean shutdown, signs the last events and lets the witnesses cosign them. */
  private async signLastEvents(isClean: boolean): Promise<void> {
    const { ledger } = this.scope;
    try {
      if (isClean && ledger.signedHead.size < ledger.head.seq) ledger.anchor();
    } catch (error) {
      this.options.log('warning', errorMessage(error));
    }
    await this.witnesses.stop(isClean);
  }

  private async shutDown(
    reason: string,
    options: { replace?: boolean; stopWork?: boolean; failure?: Failure },
  ): Promise<void> {
    if (this.isShuttingDown) return;
    this.isShuttingDown = true;
    const { home, log, manager } = this.options;
    const { ledger, runners, cache, metrics } = this.scope;
    const { failure, replace = false } = options;
    const notice = {
      leaving: { replace, refusal: failure && { kind: failure.kind, message: failure.message } },
    };
    this.server.stopAnswering(notice);
    manager.notify('STOPPING=1');
    if (!failure) log('info', `shutting down: ${reason}`);
    try {
      const stopped = (failure ?? options.stopWork) ? runners.stopEveryGuard() : undefined;
      await this.signLastEvents(stopped === undefined);
      ledger.close();
      await Promise.all([stopped, this.evidenceWatch.close()]);
      cache.close();
      protectTemporaryHome(home);
      metrics.close();
      if (this.ownsHome()) rmSync(home.pidFile, { force: true });
    } catch (error) {
      log('warning', `cannot shut down cleanly: ${errorMessage(error)}`);
    } finally {
      await this.server.close(notice);
      this.finish(failure);
    }
  }
}
