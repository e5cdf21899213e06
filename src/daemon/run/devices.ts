/** Hands out GPUs to the runs of one daemon, first come first served. */
import { openLaunches, type LedgerState } from '../../projections/run/state.js';

interface Waiter {
  readonly visible: readonly string[];
  readonly wake: () => void;
}

export class DevicePool {
  private readonly queue = new Map<string, Waiter>();
  /** Reserved for a launch that is being prepared, and so not in the ledger yet. */
  private readonly reserved = new Set<string>();

  constructor(
    private readonly state: LedgerState,
    private readonly boot: string,
  ) {}

  /** Returns the devices that a run may take now: none that is in use, or that a run ahead of it is waiting for. */
  freeFor(run: string, visible: readonly string[]): string[] {
    if (visible.length === 0) return [];
    // A launch of an earlier boot holds no device, even while its run cannot be recovered.
    const inUse = this.state.runs
      .active()
      .flatMap(openLaunches)
      .flatMap(({ gpus, clock }) => (clock.boot === this.boot ? gpus : []));
    const taken = new Set([...this.reserved, ...inUse]);
    for (const [other, waiter] of this.queue) {
      if (other === run) break;
      for (const device of waiter.visible) taken.add(device);
    }
    return visible.filter((device) => !taken.has(device));
  }

  join(run: string, waiter: Waiter): void {
    if (!this.queue.has(run)) this.queue.set(run, waiter);
  }

  leave(run: string): void {
    if (this.queue.delete(run)) this.wakeAll();
  }

  wakeAll(): void {
    for (const { wake } of this.queue.values()) wake();
  }

  async withReserved(gpus: readonly string[], launch: () => Promise<void>): Promise<void> {
    for (const device of gpus) this.reserved.add(device);
    try {
      await launch();
    } finally {
      for (const device of gpus) this.reserved.delete(device);
    }
  }
}
