/** The home's `settings.yaml`: what the operator may change at any time, since it affects no run's results. */
import { isIP } from 'node:net';
import { z } from 'zod';
import type { Command } from '../events/frozen-plan.js';
import { occasion } from '../events/vocabulary.js';
import { conform, listOf, section, text, withoutSchemaKey } from '../formats/schema.js';
import { positiveDuration } from '../plan/budget-schema.js';
import { PlanDocument } from '../plan/document.js';
import { readSettings } from '../platform/files/text.js';

const COMMAND = { error: 'must be a shell command, or a list of words in quotes' };
const SHARE = { error: 'must be a share from 1% to 99%, such as 80%' };
const PORT = { error: 'must be a whole number from 1 to 65535' };
const HOST = { error: 'must be an IP address, such as 127.0.0.1, or 0.0.0.0 for every interface' };

const argv = z.tuple([text], z.string()).meta({ items: { type: 'string' }, additionalItems: undefined });
const command: z.ZodType<Command> = z.union([text, argv], COMMAND);

const hook = section(
  {
    run: command.describe('Text runs through /bin/sh -c; a list runs without a shell.'),
    on: listOf(z.enum(occasion.options, { error: `must be one of ${occasion.options.join(', ')}` }))
      .default(['completed', 'failed', 'exhausted', 'cancelled', 'budget', 'stall'])
      .describe('The occasions on which it is run.'),
    budget: z
      .string(SHARE)
      .regex(/^[1-9]\d?(\.\d+)? ?%$/, SHARE)
      .transform((share) => parseFloat(share) / 100)
      .default(0.8)
      .describe('The share of the budget at which the occasion `budget` comes. By default 80%.'),
    limit: positiveDuration.default(60_000).describe('How long it may take. By default 60s.'),
  },
  'a map with `run`, and optionally `on`, `budget` and `limit`',
);

const prometheus = section(
  {
    port: z.int(PORT).min(1, PORT).max(65535, PORT).describe('Where GET /metrics is answered.'),
    host: z
      .string(HOST)
      .refine((host) => isIP(host) !== 0, HOST)
      .default('127.0.0.1')
      .describe('The address to listen on. There is no authentication.'),
  },
  'a map such as {port: 9464}',
);

export const settingsSchema = section(
  {
    hook: hook.optional().describe('A command to run when a run ends, fails, stalls or nears its budget.'),
    prometheus: prometheus.optional().describe('Serves metrics for Prometheus.'),
  },
  'a map with `hook` or `prometheus`',
);

export type Settings = z.output<typeof settingsSchema>;

export function loadSettings(path: string): Settings {
  const { value } = new PlanDocument(readSettings(path, 'settings file'), path);
  return conform(settingsSchema, withoutSchemaKey(value ?? {}), path);
}
