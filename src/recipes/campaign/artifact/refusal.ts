import { TritiumError } from '../../../errors.js';

export function refusal(path: string, problem: string): TritiumError {
  return new TritiumError('input', `${path} ${problem}; use a file that a campaign exported`);
}

export function damagedRow(path: string, matrix: string, row: number): TritiumError {
  return refusal(path, `is damaged in row ${row} of ${matrix}`);
}
