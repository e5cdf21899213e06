/** File sizes as people write them. This file imports nothing, so that commands can parse flags cheaply. */

const SIZE = /^\s*(\d+(?:\.\d*)?|\.\d+)\s*(?:([KMGT])(i?))?B?\s*$/i;

export const SIZE_EXAMPLES = 'a size such as 80MB or 4.5GiB';

/** Returns bytes, or undefined for anything else. MB and M count in thousands, and MiB in powers of 1024. */
export function parseSize(written: string): number | undefined {
  const [, amount, unit = ' ', binary] = SIZE.exec(written) ?? [];
  const exact = Number(amount) * (binary ? 1024 : 1000) ** ' KMGT'.indexOf(unit.toUpperCase());
  // 4.1 million is just under 4,100,000 in floats.
  const bytes = Math.floor(Number(exact.toPrecision(15)));
  return Number.isSafeInteger(bytes) && bytes > 0 && (unit !== ' ' || bytes === exact) ? bytes : undefined;
}
