import { randomUUID } from 'node:crypto';
import { TritiumError } from '../errors.js';
import type { Submission } from '../events/frozen-plan.js';
import type { LedgerEvent } from '../events/vocabulary.js';
import { KEPT_CHECKPOINTS, type CopiesChoice } from '../evidence/gc/garbage.js';
import { makeOwnFolder } from '../plan/own-folder.js';
import { Home } from '../platform/home.js';
import { os } from '../platform/os.js';
import type { RunStatus } from '../projections/status.js';
import type { Request, Arguments, RequestKind, Results } from '../protocol/requests.js';
import { awaitDaemon, Connection, Disconnected, reachDaemon } from './connection.js';

/** Give up on a daemon that dies this many times with no stage event in between. */
const MAX_RECONNECTIONS = 5;
const RESTART_TIMEOUT_MS = 10_000;

export interface SubmitOptions {
  /** Start a new run in the same folder, and leave the old one in the ledger. */
  readonly fresh?: boolean;
  /** Resume on the run's stored sources, although the working tree has changed. */
  readonly frozen?: boolean;
  /** The text of a predecessor's carry, and optionally the verifier key that must have signed it. */
  readonly carry?: { readonly note: string; readonly key?: string };
  /** Discard the checkpoints of later steps. */
  readonly rewind?: number;
  /** Go on although the run has worked under another Python, and record this reason. */
  readonly acceptEnvironment?: string;
  /** The environment for stages. The default is this process's. */
  readonly environment?: NodeJS.ProcessEnv;
}

export interface AmendOptions {
  /** The stages that keep their seal or their checkpoints, in doubt or not. */
  readonly keep?: string[];
  /** Amend only the plan, and keep the stored sources although the working tree has changed. */
  readonly frozen?: boolean;
}

export interface FollowOptions {
  /** Only events after this seq are passed on. By default all of the run's are. */
  readonly after?: number;
  readonly onEvent?: (event: LedgerEvent) => void;
}

/** The fields that `amend` and its preview share. The plan's secrets come from this process's environment. */
function amendment(run: string, submission: Submission, options: AmendOptions = {}) {
  const secrets = (submission.plan.secrets ?? []).map((name) => [name, process.env[name] ?? ''] as const);
  return { run, submission, secrets: Object.fromEntries(secrets), ...options };
}

/** Sends requests to a home's daemon, starting one if needed. If the daemon dies, the request is repeated. */
export class Client {
  readonly home: Home;
  private holders = 0;
  /** The previous call's connection, which `connected` keeps open for the next call. */
  private spare: Connection | undefined;

  /** `anchors` overrides `$TRITIUM_ANCHORS`. */
  constructor({ home, anchors }: { readonly home?: string; readonly anchors?: string } = {}) {
    this.home = new Home(home, { ...process.env, TRITIUM_ANCHORS: anchors ?? process.env.TRITIUM_ANCHORS });
  }

  /** Makes the calls in `work` share a connection, so that a daemon failure between two calls is reported. */
  async connected<Result>(work: () => Promise<Result>): Promise<Result> {
    this.holders++;
    try {
      return await work();
    } finally {
      if (--this.holders === 0) this.takeSpare()?.close();
    }
  }

  /** Starts, resumes or re-attaches, and returns without waiting for the run. */
  async submit(
    submission: Submission,
    { environment = process.env, acceptEnvironment, ...options }: SubmitOptions = {},
  ): Promise<Results['submit']> {
    if (submission.plan.own_folder) makeOwnFolder(submission);
    const defined = Object.entries(environment).filter(
      (entry): entry is [string, string] => entry[1] !== undefined,
    );
    return this.call('submit', () => ({
      submission,
      environment: Object.fromEntries(defined),
      process: os().processSettings(),
      accept_environment: acceptEnvironment,
      ...options,
    }));
  }

  /** Calls `onEvent` once for each event, and returns the run's status when it stops. */
  follow(run: string, { after = 0, onEvent }: FollowOptions = {}): Promise<RunStatus> {
    let seen = after;
    const track = (event: LedgerEvent): void => {
      seen = event.seq;
      onEvent?.(event);
    };
    return this.call('follow', () => ({ run, after: seen }), track);
  }

  /** Resolves once all of the run's processes have exited, as does `cancel`. */
  pause(run: string): Promise<RunStatus> {
    return this.call('halt', () => ({ run, outcome: 'paused' as const }));
  }

  cancel(run: string): Promise<RunStatus> {
    return this.call('halt', () => ({ run, outcome: 'cancelled' as const }));
  }

  amend(
    run: string,
    submission: Submission,
    reason: string,
    options?: AmendOptions,
  ): Promise<Results['amend']> {
    return this.call('amend', () => ({ ...amendment(run, submission, options), reason }));
  }

  /** Returns what `amend` would change and reset, without amending. */
  previewAmendment(
    run: string,
    submission: Submission,
    options?: AmendOptions,
  ): Promise<Results['preview-amendment']> {
    return this.call('preview-amendment', () => amendment(run, submission, options));
  }

  /** Moves the run's work in doubt to recovery/. */
  discard(run: string): Promise<Results['discard']> {
    return this.call('discard', () => ({ run }));
  }

  /** Closes the run, and returns the signed note from which a successor starts. */
  async carry(run: string): Promise<string> {
    return (await this.call('carry', () => ({ run }))).note;
  }

  /** Records a folder's anchors that the ledger does not extend, so that their runs can continue. */
  supersede(folder: string, reason: string): Promise<Results['supersede']> {
    return this.call('supersede', () => ({ folder, reason }));
  }

  /** Signs the provenance of each output of a completed run. `LedgerReader.blob` returns the envelopes. */
  attest(run: string): Promise<Results['attest']> {
    return this.call('attest', () => ({ run }));
  }

  /** Signs a sealed output, or a part of one, in the OpenSSF format. `LedgerReader.blob` returns the `signature`. */
  signModel(run: string, path: string): Promise<Results['sign']> {
    return this.call('sign', () => ({ run, path }));
  }

  /** Signs the head that a run's bundle ends in, or with null the whole ledger's, and has it cosigned. */
  signHead(
    run: string | null,
    {
      evidence = false,
      include = [],
      omit = [],
      ancestors = [],
      left_out = [],
    }: Partial<Omit<Request<'export'>, 'id' | 'verb' | 'run'>> = {},
  ): Promise<Results['export']> {
    return this.call('export', () => ({ run, evidence, include, omit, ancestors, left_out }));
  }

  /** Replaces the given key, if it is the ledger's current one, and returns the key now in force. */
  async rotateKey(retire: string, reason: string): Promise<string> {
    return (await this.call('rotate', () => ({ retire, reason }))).key;
  }

  /** Deletes what `findGarbage` lists for the run, records that, and returns what was deleted and kept. */
  collectGarbage(run: string, { keepCheckpoints = KEPT_CHECKPOINTS } = {}): Promise<Results['gc']> {
    return this.call('gc', () => ({ run, keep_checkpoints: keepCheckpoints }));
  }

  /** Deletes what `findUnneededCopies` lists. `run` is an id. */
  collectCopies(choice: { run?: string; copies?: CopiesChoice } = {}): Promise<Results['gc-store']> {
    return this.call('gc-store', () => choice);
  }

  /** Has the daemon run the home's hook once, with the facts of this run, and waits for it. */
  testHook(run: string): Promise<Results['test-hook']> {
    return this.call('test-hook', () => ({ run }));
  }

  /** Asks an idle daemon to exit. Never starts one. */
  async dismissDaemon(): Promise<void> {
    let connection: Connection | undefined;
    try {
      connection = await Connection.open(this.home);
      const message = { id: randomUUID(), verb: 'dismiss' };
      await connection?.request(message);
    } catch (error) {
      // A daemon that finds its ledger altered is already exiting.
      if (!(error instanceof Disconnected || (error instanceof TritiumError && error.kind === 'altered')))
        throw error;
    } finally {
      connection?.close();
    }
  }

  private takeSpare(): Connection | undefined {
    const { spare } = this;
    this.spare = undefined;
    return spare;
  }

  private async call<Name extends RequestKind>(
    verb: Name,
    fields: () => Arguments<Name>,
    onEvent?: (event: LedgerEvent) => void,
  ): Promise<Results[Name]> {
    const id = randomUUID();
    let mayStart = true;
    for (let reconnections = 0; reconnections <= MAX_RECONNECTIONS; reconnections++) {
      const connection =
        this.takeSpare() ??
        (mayStart ? await reachDaemon(this.home) : await awaitDaemon(this.home, RESTART_TIMEOUT_MS));
      if (!connection) {
        throw new TritiumError(
          'unestablished',
          'tritiumd was stopped; running stages continue under their guards, so repeat the command to re-attach',
        );
      }
      try {
        const message = { ...fields(), id, verb };
        const result = await connection.request(message, (events) => {
          if (events.some(({ type }) => type.startsWith('stage.'))) reconnections = 0;
          for (const event of events) onEvent?.(event);
        });
        if (this.holders > 0) this.spare ??= connection;
        return result as Results[Name];
      } catch (error) {
        if (!(error instanceof Disconnected)) throw error;
        mayStart = error.replace;
      } finally {
        if (connection !== this.spare) connection.close();
      }
    }
    throw new TritiumError('unestablished', `tritiumd keeps dying; see ${this.home.daemonLog}`);
  }
}
