/** A real terminal: a tmux server of the sandbox's own, with one shell in it. */
import { execFileSync } from 'node:child_process';
import { mkdirSync, symlinkSync } from 'node:fs';
import { join } from 'node:path';
import { TRITIUM, until } from '../../support/sandbox.js';

export class Terminal {
  constructor(box, shell, { columns = 80, rows = 24 } = {}) {
    const bin = join(box.root, 'bin');
    mkdirSync(bin);
    symlinkSync(TRITIUM, join(bin, 'tritium'));
    const env = { ...box.env, PATH: `${bin}:${box.env.PATH}`, HOME: box.root, LANG: 'C.UTF-8', PS1: '$ ' };
    for (const name of Object.keys(env)) if (/^(NO_COLOR|TMUX|XDG_.*)$/.test(name)) delete env[name];
    this.tmux = (...words) =>
      execFileSync('tmux', ['-u', '-f', '/dev/null', '-S', join(box.root, 'tmux'), ...words], {
        env,
        encoding: 'utf8',
      });
    this.tmux('new-session', '-d', '-x', String(columns), '-y', String(rows), '-c', box.work, ...shell);
  }

  /** With `-e`, colours show as escapes. */
  screen(...flags) {
    return this.tmux('capture-pane', '-p', ...flags).trimEnd();
  }

  until(probe, what) {
    return until(probe, what).catch(({ message }) => {
      throw new Error(`${message}, with this on the screen:\n${this.screen()}`);
    });
  }

  shows(pattern) {
    const probe = () => [this.screen()].find((screen) => pattern.test(screen));
    return this.until(probe, String(pattern));
  }

  type(text, ...keys) {
    this.tmux('send-keys', '-l', '--', text);
    if (keys.length > 0) this.tmux('send-keys', ...keys);
  }

  /** Gives the screen once the prompt is back, having cleared it first. */
  async enter(command) {
    this.type('clear', 'Enter');
    await this.shows(/^\$$/);
    this.type(command, 'Enter');
    return this.shows(/\n\$$/);
  }
}
