/** Reloads the home's settings when they change. The parser is loaded only if the file exists. */
import { statSync } from 'node:fs';
import { stampOf } from '../platform/files/walk.js';
import type { Home } from '../platform/home.js';
import type { Settings } from '../protocol/settings.js';
import { toFailure, type Log } from './log.js';

export class SettingsFile {
  /** Undefined while the file is invalid. Runs continue regardless. */
  current: Settings | undefined = {};
  problem: string | undefined;
  private stamp: string | undefined;
  private reading = Promise.resolve();

  constructor(
    private readonly home: Home,
    private readonly log: Log,
  ) {}

  refresh(): Promise<void> {
    return (this.reading = this.reading.then(() => this.read()));
  }

  private async read(): Promise<void> {
    try {
      const stats = statSync(this.home.settings, { bigint: true, throwIfNoEntry: false });
      const stamp = stats && stampOf(stats);
      if (stamp === this.stamp && this.current) return;
      this.current = stats ? (await import('../protocol/settings.js')).loadSettings(this.home.settings) : {};
      [this.stamp, this.problem] = [stamp, undefined];
    } catch (error) {
      const problem = `the hook waits until the settings are fixed: ${toFailure(error, this.log).message}`;
      if (problem !== this.problem) this.log('warning', problem);
      [this.current, this.problem] = [undefined, problem];
    }
  }
}
