import { InvalidArgumentError, type Command } from 'commander';

export const RUN = "a run's id, name or folder";
export const ALWAYS_JSON = 'print JSON, as it does anyway';

export function repeated(text: string, earlier: readonly string[] = []): string[] {
  return [...earlier, text];
}

export function numberThat(holds: (value: number) => boolean, wanted: string): (text: string) => number {
  return (text) => {
    const value = text.trim() === '' ? NaN : Number(text);
    if (Number.isFinite(value) && holds(value)) return value;
    throw new InvalidArgumentError(`Give ${wanted}.`);
  };
}

export function wholeNumberIn(least: number, most = Number.MAX_SAFE_INTEGER): (text: string) => number {
  const range = most === Number.MAX_SAFE_INTEGER ? `of at least ${least}` : `from ${least} to ${most}`;
  return (text) => {
    const value = /^\s*\d+\s*$/.test(text) ? Number(text) : NaN;
    if (value >= least && value <= most) return value;
    throw new InvalidArgumentError(`Give a whole number ${range}.`);
  };
}

export const wholeNumber = wholeNumberIn(0);
export const positiveNumber = numberThat((value) => value > 0, 'a number above 0');

export function reasonText(text: string): string {
  if (text.trim() !== '' && text.length <= 4000) return text;
  throw new InvalidArgumentError('Say why, in at most 4,000 characters: it goes on the record.');
}

/** What an auditor brings from elsewhere. */
export function withTrustFlags(command: Command): Command {
  return command
    .option('--key <key>', 'the verifier key that must have signed it, or a file that holds the key')
    .option('--anchor <file>', 'a signed head, kept earlier, that it must extend; may be repeated', repeated)
    .option('--policy <file>', 'a C2SP tlog-policy whose quorum of witnesses must have cosigned it');
}
