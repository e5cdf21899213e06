/** The parts of systemd's protocols that a service speaks: sd_notify(3) and sd_listen_fds(3). */
import { errorMessage } from '../../errors.js';
import { os } from '../../platform/os.js';
import type { Log } from '../log.js';

const FIRST_PASSED_FD = 3;

export class ServiceManager {
  constructor(
    private readonly environment: NodeJS.ProcessEnv,
    private readonly log: Log,
  ) {}

  /** The listening socket that systemd passed, if it did. */
  get passedSocket(): number | undefined {
    const { LISTEN_PID, LISTEN_FDS } = this.environment;
    return Number(LISTEN_PID) === process.pid && Number(LISTEN_FDS) >= 1 ? FIRST_PASSED_FD : undefined;
  }

  /** Whether a service manager started this daemon. */
  get isPresent(): boolean {
    return Boolean(this.environment.NOTIFY_SOCKET) || this.passedSocket !== undefined;
  }

  notify(state: string): void {
    const socket = this.environment.NOTIFY_SOCKET;
    if (socket === undefined || socket === '') return;
    try {
      os().sendDatagram(socket, state);
    } catch (error) {
      this.log('warning', `cannot notify the service manager at ${socket}: ${errorMessage(error)}`);
    }
  }

  /** Pings systemd's watchdog from the event loop, so that the pings stop if the loop hangs. */
  feedWatchdog(): void {
    const { WATCHDOG_USEC, WATCHDOG_PID } = this.environment;
    const timeoutMs = Number(WATCHDOG_USEC) / 1000;
    if (timeoutMs > 0 && Number(WATCHDOG_PID ?? process.pid) === process.pid) {
      setInterval(() => this.notify('WATCHDOG=1'), timeoutMs / 3).unref();
    }
  }
}
