/** The hub's address, cache and token, from the variables and files that huggingface_hub reads. */
import { homedir } from 'node:os';
import { join, resolve } from 'node:path';
import { TritiumError } from '../../../../errors.js';
import { readTextIfPresent } from '../../../../platform/files/durable.js';

const DEFAULT_ENDPOINT = 'https://huggingface.co';
const LOOKUP_TIMEOUT_SECONDS = 10;
const DOWNLOAD_TIMEOUT_SECONDS = 30;
/** Node's timers overflow beyond this. */
const MAX_TIMER_MS = 2 ** 31 - 1;

export interface HubToken {
  readonly value: string;
  /** The variable or file that holds it, for errors. */
  readonly origin: string;
}

/** An empty variable counts as unset. */
function variable(name: string): string | undefined {
  const value = process.env[name]?.trim();
  return value === '' ? undefined : value;
}

const isTrue = (value = '') => /^(1|true|yes|on)$/i.test(value);

/** Expands `~` and `$NAME`, which no shell has done for a value from an env file or a unit. */
function expandPath(path: string): string {
  const expanded = path
    .replace(/^~(?=\/|$)/, () => homedir())
    .replace(
      /\$(\w+)|\$\{(\w+)\}/g,
      (whole, bare?: string, braced?: string) => process.env[bare ?? braced ?? ''] ?? whole,
    );
  return resolve(expanded);
}

function hubHome(): string {
  return expandPath(variable('HF_HOME') ?? join(variable('XDG_CACHE_HOME') ?? '~/.cache', 'huggingface'));
}

export function hubCache(): string {
  const named = variable('HF_HUB_CACHE') ?? variable('HUGGINGFACE_HUB_CACHE');
  return named === undefined ? join(hubHome(), 'hub') : expandPath(named);
}

/** Returns the variable that forbids using the network, if one does. */
export function offlineVariable(): string | undefined {
  const name = ['HF_HUB_OFFLINE', 'TRANSFORMERS_OFFLINE'].find((each) => variable(each) !== undefined);
  return name !== undefined && isTrue(variable(name)) ? name : undefined;
}

/** Returns the address without a final slash. */
export function hubEndpoint(): string {
  const endpoint = variable('HF_ENDPOINT') ?? DEFAULT_ENDPOINT;
  if (/^https?:/i.test(endpoint) && URL.canParse(endpoint)) return endpoint.replace(/\/+$/, '');
  throw new TritiumError('input', 'HF_ENDPOINT is not a web address; write it as https://HOST, or unset it');
}

export function hubToken(): HubToken | undefined {
  if (isTrue(variable('HF_HUB_DISABLE_IMPLICIT_TOKEN'))) return undefined;
  const name = ['HF_TOKEN', 'HUGGING_FACE_HUB_TOKEN'].find((each) => variable(each) !== undefined);
  const origin = name ?? expandPath(variable('HF_TOKEN_PATH') ?? join(hubHome(), 'token'));
  const value = (name === undefined ? readTextIfPresent(origin) : variable(name))?.trim();
  if (!value) return undefined;
  if (/^[ -~]+$/.test(value)) return { value, origin };
  throw new TritiumError(
    'input',
    `${origin} holds a line break or another character that no token has; copy the token again`,
  );
}

function timeoutMs(name: string, defaultSeconds: number): number {
  const seconds = Number(variable(name));
  return Math.min(MAX_TIMER_MS, 1000 * (seconds > 0 ? seconds : defaultSeconds));
}

/** How long the hub may stay silent before a cached model is used as it is. */
export const lookupTimeoutMs = (): number => timeoutMs('HF_HUB_ETAG_TIMEOUT', LOOKUP_TIMEOUT_SECONDS);

/** How long it may stay silent during any other request. */
export const downloadTimeoutMs = (): number => timeoutMs('HF_HUB_DOWNLOAD_TIMEOUT', DOWNLOAD_TIMEOUT_SECONDS);
