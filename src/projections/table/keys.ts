/** The keys of the archive. Each ends in its run's `createdSeq`, so the runs under one value sort from old to new. */
import type { RunState } from '../run/state.js';
import { INDEXES, type IndexName, type Lookup } from './indexes.js';

const SEQ_DIGITS = 9;
const SEQ_RADIX = 36;

/** What the archive holds of each run: its state, its row in `tritium runs`, and that row's parameters. */
export const PARTS = ['state', 'row', 'params'] as const;
export type Part = (typeof PARTS)[number];

function seqText(seq: number): string {
  return seq.toString(SEQ_RADIX).padStart(SEQ_DIGITS, '0');
}

export function partPrefix(part: Part): string {
  return `${part}:`;
}

export function partKey(part: Part, seq: number): string {
  return partPrefix(part) + seqText(seq);
}

/** JSON ends the value unambiguously, and leaves no tab or newline in it. */
export function indexKey(index: IndexName, value: string, seq: number): string {
  return `${index}${JSON.stringify(value)}${seqText(seq)}`;
}

export function indexKeys(run: RunState): string[] {
  return (Object.keys(INDEXES) as IndexName[]).flatMap((index) =>
    INDEXES[index](run).map((value) => indexKey(index, value, run.createdSeq)),
  );
}

export function lookupPrefix([index, value]: Lookup): string {
  return (
    index + (typeof value === 'string' ? JSON.stringify(value) : JSON.stringify(value.prefix).slice(0, -1))
  );
}

export function seqIn(key: string): number {
  return parseInt(key.slice(-SEQ_DIGITS), SEQ_RADIX);
}

export function valueIn(key: string): string {
  return JSON.parse(key.slice(key.indexOf('"'), -SEQ_DIGITS)) as string;
}
