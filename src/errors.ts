/** The exit status of each kind of expected failure. Outside scripts rely on these numbers. */
export const EXIT_STATUS = {
  stage: 1,
  input: 2,
  altered: 3,
  budget: 4,
  held: 5,
  unestablished: 6,
  stopped: 7,
  storage: 8,
} as const;

export type FailureKind = keyof typeof EXIT_STATUS;

export interface Failure {
  readonly kind: FailureKind;
  /** One line that names the cause and the remedy. */
  readonly message: string;
  /** A shorter message, for a caller that adds its own context or next steps. */
  readonly brief?: string;
  /** The stage or service whose log explains the failure. */
  readonly log?: string;
}

type FailureFields = Pick<Failure, 'brief' | 'log'>;

/** A failure that a user can act on. It is printed without a stack trace. */
export class TritiumError extends Error implements Failure {
  override readonly name = 'TritiumError';
  readonly brief?: string;
  readonly log?: string;

  constructor(
    readonly kind: FailureKind,
    message: string,
    options?: ErrorOptions & FailureFields,
  ) {
    super(message, options);
    this.brief = options?.brief;
    this.log = options?.log;
  }
}

/** Builds a failure whose message is the cause and then the remedy, and whose `brief` is the cause alone. */
export function failureWithRemedy(kind: FailureKind, cause: string, remedy: string): TritiumError {
  return new TritiumError(kind, `${cause}; ${remedy}`, { brief: cause });
}

/** The code of a system or SQLite error, such as `ENOENT`. */
export function errorCode(error: unknown): string | undefined {
  const code = (error as { code?: unknown } | null | undefined)?.code;
  return typeof code === 'string' ? code : undefined;
}

export function errorMessage(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}

const DISK_CODES = /^(ENOSPC|EDQUOT|EIO|EROFS|EFBIG|EMFILE|ENFILE|SQLITE_.*)$/;
const PATH_CODES = /^(ENOENT|ENOTDIR|EISDIR|EACCES|EPERM|ELOOP|ENAMETOOLONG|EEXIST|EXDEV)$/;

/** Converts an error to a failure that a user can act on. Returns undefined for a bug in tritium. */
export function expectedFailure(error: unknown): Failure | undefined {
  if (error instanceof TritiumError) {
    const { kind, message, brief, log } = error;
    return { kind, message, ...(brief && { brief }), ...(log && { log }) };
  }
  const code = errorCode(error) ?? '';
  const cause = errorMessage(error);
  if (DISK_CODES.test(code)) {
    return { kind: 'storage', message: `${cause}; free space or fix the disk, then repeat the command` };
  }
  if (PATH_CODES.test(code)) {
    return { kind: 'input', message: `${cause}; check that path and its permissions` };
  }
  return undefined;
}
