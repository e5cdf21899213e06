/** Amounts of memory as people write them. Every unit is a power of 1024, as in Slurm, Docker and systemd. */
import { z } from 'zod';

const SIZE = /^\s*(\d+(?:\.\d+)?)\s*([KMGTkmgt])[Ii]?[Bb]?\s*$/;
const MIN_BYTES = 2 ** 20;
const MAX_BYTES = 2 ** 50;

/** Parses `512M`, `32G`, `1.5 GiB` or `32GB` into bytes. Returns undefined for anything else. */
export function parseMemory(written: string): number | undefined {
  const [, amount, unit] = SIZE.exec(written) ?? [];
  return unit ? Math.round(Number(amount) * 1024 ** ('KMGT'.indexOf(unit.toUpperCase()) + 1)) : undefined;
}

function problemWith(written: unknown, bytes: number | undefined): string | undefined {
  const text = ['string', 'number', 'bigint'].includes(typeof written) ? String(written) : undefined;
  if (text === undefined) return 'must be an amount of memory, such as 512M or 32G';
  if (/^\d+(\.\d+)?$/.test(text)) return `${text} has no unit; write ${text}M or ${text}G`;
  if (bytes === undefined)
    return `${JSON.stringify(text)} is not an amount of memory; write it like 512M or 32G`;
  if (bytes < MIN_BYTES) return `no program runs in ${text}; write at least 1M, or remove the limit`;
  return bytes > MAX_BYTES ? `${text} is over 1024T; lower it, or remove the limit` : undefined;
}

export const memoryAmount = z
  .unknown()
  .meta({ type: 'string', pattern: SIZE.source })
  .transform((written, context) => {
    const bytes = typeof written === 'string' ? parseMemory(written) : undefined;
    const message = problemWith(written, bytes);
    if (message !== undefined) context.addIssue({ code: 'custom', message });
    return bytes ?? z.NEVER;
  });
