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
}

/** A failure that a user can act on. It is printed without a stack trace. */
export class TritiumError extends Error implements Failure {
  override readonly name = 'TritiumError';

  constructor(
    readonly kind: FailureKind,
    message: string,
    options?: ErrorOptions,
  ) {
    super(message, options);
  }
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

/** The failure that an error stands for, or undefined when it is a defect of ours. */
export function expectedFailure(error: unknown): Failure | undefined {
  if (error instanceof TritiumError) return { kind: error.kind, message: error.message };
  const code = errorCode(error) ?? '';
  const cause = errorMessage(error);
  if (DISK_CODES.test(code)) {
    return { kind: 'storage', message: `${cause}; free space or mend the disk, then repeat the command` };
  }
  if (PATH_CODES.test(code)) {
    return { kind: 'input', message: `${cause}; check that path and its permissions` };
  }
  return undefined;
}
