import { InvalidArgumentError } from 'commander';

export const RUN = "a run's id, name or folder";

export function repeated(text: string, earlier: readonly string[] = []): string[] {
  return [...earlier, text];
}

export function wholeNumber(text: string): number {
  if (/^\d{1,15}$/.test(text)) return Number(text);
  throw new InvalidArgumentError('It must be a whole number.');
}

export function reasonText(text: string): string {
  if (text.trim() !== '' && text.length <= 4000) return text;
  throw new InvalidArgumentError('Say why, in at most 4,000 characters: it goes on the record.');
}

/** An action whose code is loaded when it is used. Commander calls it with its arguments, then its flags. */
export function lazily<Given extends unknown[]>(
  load: () => Promise<(...given: Given) => unknown>,
): (...given: Given) => Promise<void> {
  return async (...given) => {
    await (
      await load()
    )(...given);
  };
}
