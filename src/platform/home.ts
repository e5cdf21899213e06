import { readdirSync, readFileSync } from 'node:fs';
import { homedir } from 'node:os';
import { join } from 'node:path';
import { errorCode, TritiumError } from '../errors.js';
import { pathIdentity } from './files/paths.js';

export const SOCKET_NAME = 'tritiumd.sock';

/** The paths of a home: one ledger, with its keys, blobs and anchors. */
export class Home {
  readonly path: string;
  readonly anchors: string;

  /** By default the environment names both folders. */
  constructor(path?: string, environment: NodeJS.ProcessEnv = process.env) {
    const named = (name: string): string | undefined => environmentVariable(name, environment);
    const stateFolder = named('XDG_STATE_HOME') ?? join(named('HOME') ?? homedir(), '.local/state');
    this.path = pathIdentity(path ?? named('TRITIUM_HOME') ?? join(stateFolder, 'tritium'));
    this.anchors = pathIdentity(named('TRITIUM_ANCHORS') ?? join(this.path, 'anchors'));
    if (named('TRITIUM_LAUNCH') !== undefined) this.refuseIfHidden();
  }

  /** To an isolated stage, the home would otherwise seem to be empty or damaged. */
  private refuseIfHidden(): void {
    try {
      readdirSync(this.path);
      readFileSync(this.socketToken);
    } catch (error) {
      if (errorCode(error) !== 'EACCES') return;
      throw new TritiumError(
        'input',
        `this stage is isolated from the home ${this.path}; give it \`isolation: none\` to use tritium in it`,
      );
    }
  }

  get ledger(): string {
    return join(this.path, 'ledger.db');
  }

  get anchor(): string {
    return join(this.anchors, 'ledger.anchor');
  }

  get blobs(): string {
    return join(this.path, 'blobs');
  }

  get store(): string {
    return join(this.path, 'store');
  }

  get digestCache(): string {
    return join(this.path, 'digest-cache.db');
  }

  get daemonLock(): string {
    return join(this.path, 'tritiumd.lock');
  }

  /** Held by the client that is starting a daemon. */
  get starterLock(): string {
    return join(this.path, 'starter.lock');
  }

  get daemonLog(): string {
    return join(this.path, 'tritiumd.log');
  }

  get settings(): string {
    return join(this.path, 'settings.yaml');
  }

  get pidFile(): string {
    return join(this.path, 'tritiumd.pid');
  }

  /** A client proves that it can read the home by presenting this. */
  get socketToken(): string {
    return join(this.path, 'tritiumd.token');
  }

  key(ledger: string): string {
    return join(this.path, 'keys', `${ledger.replaceAll('/', '-')}.key`);
  }

  environment(run: string): string {
    return join(this.path, 'runs', `${run}.environment.json`);
  }

  /** Exists only while git compares the run's working tree with its commit. */
  gitScratch(run: string): string {
    return join(this.path, 'runs', `${run}.git`);
  }

  /** Held while a daemon is driving the run. */
  driverLock(run: string): string {
    return join(this.path, 'runs', `${run}.lock`);
  }
}

/** An environment variable that is empty counts as unset. */
export function environmentVariable(
  name: string,
  environment: NodeJS.ProcessEnv = process.env,
): string | undefined {
  return environment[name] === '' ? undefined : environment[name];
}
