/** Opens and closes the metrics' port as the settings say. Until they ask for one, nothing is loaded. */
import { errorMessage } from '../../../errors.js';
import type { Context } from '../../context.js';

export class MetricsEndpoint {
  problem: string | undefined;
  private serving: { readonly address: string; readonly close: () => void } | undefined;
  private changing = Promise.resolve();

  constructor(private readonly context: Context) {}

  get isOn(): boolean {
    return this.serving !== undefined;
  }

  /** Applies the current settings. A port that cannot be opened delays no run, and is tried again at the next call. */
  follow(): Promise<void> {
    return (this.changing = this.changing.then(() => this.change()));
  }

  close(): void {
    this.serving?.close();
    this.serving = undefined;
  }

  private async change(): Promise<void> {
    const { settings, ledger, log } = this.context;
    if (!settings.current) return;
    const wanted = settings.current.prometheus;
    if (!wanted) {
      this.problem = undefined;
      return this.close();
    }
    const address = `${wanted.host.includes(':') ? `[${wanted.host}]` : wanted.host}:${wanted.port}`;
    if (address === this.serving?.address) return;
    this.close();
    try {
      const { serveMetrics } = await import('./server.js');
      this.serving = { address, close: await serveMetrics(this.context, wanted) };
      this.problem = undefined;
      log('info', `metrics are at http://${address}/metrics`);
    } catch (error) {
      const problem = `cannot offer metrics (${errorMessage(error)}); change \`prometheus\` in ${ledger.home.settings}`;
      if (problem !== this.problem) log('warning', (this.problem = problem));
    }
  }
}
