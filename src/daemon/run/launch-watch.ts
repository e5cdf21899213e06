/** Wakes a runner when a stage writes to its spool, or a service becomes ready. */
import { watch } from 'chokidar';
import { auditTime, Observable, switchMap, timer, type Subscription } from 'rxjs';
import { launchFiles } from '../../platform/run-folder.js';
import { openLaunches, type Launch } from '../../projections/run/state.js';
import type { RunContext } from '../context.js';
import { ledgerMask } from '../secrets.js';
import { readiness } from './probe.js';

/** A launch that is over sooner is not worth a watcher: its spool is drained at its end. */
const WATCH_AFTER_MS = 100;
const BATCH_MS = 25;

function fileChanges(path: string): Observable<void> {
  return new Observable((subscriber) => {
    const changed = (): void => subscriber.next();
    // Where inotify fails or sees nothing, the runner's own polling still reads the spool.
    const watcher = watch(path).on('add', changed).on('raw', changed).on('error', changed);
    return () => void watcher.close();
  });
}

export class LaunchWatch {
  /** The answer to each service's probe. */
  readonly answers = new Map<number, string | null>();
  private readonly watching = new Map<number, Subscription>();

  constructor(
    private readonly context: RunContext,
    private readonly wake: () => void,
  ) {}

  /** Watches the launches that are open now, and no others. A job's spool is on a shared file system, so it is only polled. */
  update(): void {
    const open = new Map(openLaunches(this.context.run).map((launch) => [launch.launch, launch]));
    for (const number of this.watching.keys()) if (!open.has(number)) this.forget(number);
    for (const [number, launch] of open) {
      if (
        !this.watching.has(number) &&
        !launch.job &&
        (launch.role === 'stage' || launch.status.phase === 'starting')
      )
        this.watching.set(number, this.subscribe(launch));
    }
  }

  close(): void {
    for (const number of this.watching.keys()) this.forget(number);
  }

  private forget(launch: number): void {
    this.watching.get(launch)?.unsubscribe();
    this.watching.delete(launch);
    this.answers.delete(launch);
  }

  private subscribe({ launch, name, port }: Launch): Subscription {
    const { run, plan } = this.context;
    if (port === null) {
      const changes = timer(WATCH_AFTER_MS).pipe(
        switchMap(() => fileChanges(launchFiles(run, launch).spool)),
      );
      return changes.pipe(auditTime(BATCH_MS)).subscribe(this.wake);
    }
    const path = plan.services.find((service) => service.name === name)?.ready ?? null;
    return readiness(port, path).subscribe((answer) => {
      this.answers.set(launch, answer && ledgerMask(this.context)(answer));
      this.wake();
    });
  }
}
