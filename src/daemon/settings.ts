/** The home's `settings.yaml`: what the operator may change at any time, since it bears on no run's results. */
import { isIP } from 'node:net';
import { z } from 'zod';
import type { Command } from '../events/frozen-plan.js';
import { occasion } from '../events/vocabulary.js';
import { conform } from '../formats/strict-json.js';
import { positiveDuration } from '../plan/budget-schema.js';
import { PlanDocument } from '../plan/document.js';
import { listOf, section, text } from '../plan/fields.js';
import { readSettings } from '../platform/text-files.js';
import { LOOPBACK } from './probe.js';

const COMMAND = { error: 'must be a shell command, or a list of words in quotes' };
const SHARE = { error: 'must be a share from 1% to 99%, such as 80%' };
const PORT = { error: 'must be a whole number from 1 to 65535' };
const HOST = { error: 'must be an IP address, such as 127.0.0.1, or 0.0.0.0 for every interface' };

const command: z.ZodType<Command> = z.union([text, z.tuple([text], z.string())], COMMAND);

const hook = section(
  {
    run: command,
    on: listOf(z.enum(occasion.options, { error: `must be one of ${occasion.options.join(', ')}` })).default([
      'completed',
      'failed',
      'exhausted',
      'cancelled',
      'budget',
    ]),
    budget: z
      .string(SHARE)
      .regex(/^[1-9]\d?(\.\d+)? ?%$/, SHARE)
      .transform((share) => parseFloat(share) / 100)
      .default(0.8),
    limit: positiveDuration.default(60_000),
  },
  'a map with `run`, and optionally `on`, `budget` and `limit`',
);

const prometheus = section(
  {
    port: z.int(PORT).min(1, PORT).max(65535, PORT),
    host: z
      .string(HOST)
      .refine((host) => isIP(host) !== 0, HOST)
      .default(LOOPBACK),
  },
  'a map such as {port: 9464}',
);

const settings = section(
  { hook: hook.optional(), prometheus: prometheus.optional() },
  'a map with `hook` or `prometheus`',
);

export type Settings = z.output<typeof settings>;

export function loadSettings(path: string): Settings {
  return conform(settings, new PlanDocument(readSettings(path, 'settings file'), path).value ?? {}, path);
}
