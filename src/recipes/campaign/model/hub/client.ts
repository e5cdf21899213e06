/** Requests to the hub, with its token, the proxy, redirects and retries. */
import type { IncomingHttpHeaders, IncomingMessage } from 'node:http';
import { setTimeout as sleep } from 'node:timers/promises';
import { errorCode, errorMessage, expectedFailure } from '../../../../errors.js';
import { request } from '../../../../platform/http.js';
import { proxyFor } from '../../../../platform/proxy.js';
import { downloadTimeoutMs, hubEndpoint, hubToken } from './settings.js';

const MAX_REDIRECTS = 20;
const MAX_RETRIES = 5;
const MAX_BACKOFF_SECONDS = 8;
/** The hub's rate limits last five minutes. A server that asks for much longer is not waited for. */
const MAX_WAIT_SECONDS = 600;

/** A reply that is neither a success nor a redirect. */
export class HubRefusal extends Error {
  constructor(
    readonly status: number,
    readonly headers: IncomingHttpHeaders,
    /** False for a server that the hub redirected to, which knows nothing of names and tokens. */
    readonly isFromHub: boolean,
  ) {
    const reason = String(headers['x-error-message'] ?? '').replace(/[^ -~]/g, ' ');
    super(`HTTP status ${status}${reason && `: ${reason.slice(0, 200)}`}`);
  }

  /** How long the server asks its client to wait, if it says. */
  get waitSeconds(): number | undefined {
    const [, reset] = /\br\s*=\s*0\s*;\s*t\s*=\s*(\d+)/.exec(String(this.headers.ratelimit)) ?? [];
    if (this.status === 429 && reset !== undefined) return Number(reset) + 1;
    const after = this.headers['retry-after'] ?? '';
    const seconds = /^\d+$/.test(after) ? Number(after) : Math.ceil((Date.parse(after) - Date.now()) / 1000);
    return Number.isNaN(seconds) ? undefined : Math.max(0, seconds);
  }
}

export class HubTimeout extends Error {
  readonly code = 'ETIMEDOUT';

  constructor(ms: number) {
    super(`no answer for ${ms / 1000} s`);
  }
}

/** Describes a network error in one line. A failure on each of a host's addresses has only a code. */
export function describeCause(error: unknown): string {
  return (errorMessage(error) || (errorCode(error) ?? '')).replace(/\s+/g, ' ');
}

export class HubClient {
  readonly endpoint = hubEndpoint();
  readonly token = hubToken();
  private hasAnswered = false;

  /** Returns a successful reply, whose body the caller must read. It tries once. */
  async get(
    address: string,
    { range, timeoutMs = downloadTimeoutMs() }: { range?: string; timeoutMs?: number } = {},
  ): Promise<IncomingMessage> {
    let url = new URL(address);
    for (let redirects = 0; redirects <= MAX_REDIRECTS; redirects++) {
      // Large files are redirected to other hosts, which must not see the token.
      const isHub = url.origin === new URL(this.endpoint).origin;
      const headers = {
        'user-agent': 'tritium',
        'accept-encoding': 'identity',
        ...(isHub && this.token && { authorization: `Bearer ${this.token.value}` }),
        ...(range !== undefined && { range }),
      };
      const response = await send(url, headers, timeoutMs);
      this.hasAnswered = true;
      const { statusCode: status = 0, headers: replied } = response;
      if (status < 300) return response;
      response.destroy();
      if (status >= 400 || replied.location === undefined) throw new HubRefusal(status, replied, isHub);
      url = new URL(replied.location, url);
    }
    throw new Error(`more than ${MAX_REDIRECTS} redirects`);
  }

  /** Repeats `attempt` after a failure that may pass. The count starts again whenever `progress` has grown. */
  async withRetries<Result>(
    what: string,
    attempt: () => Promise<Result>,
    progress = () => 0,
  ): Promise<Result> {
    let furthest = progress();
    for (let retries = 0; ; retries++) {
      try {
        return await attempt();
      } catch (error) {
        const hasAdvanced = progress() > furthest;
        if (hasAdvanced) [furthest, retries] = [progress(), 0];
        const asked = error instanceof HubRefusal ? error.waitSeconds : undefined;
        const seconds = asked ?? (hasAdvanced ? 0 : Math.min(2 ** retries, MAX_BACKOFF_SECONDS));
        if (!this.mayPass(error) || retries >= MAX_RETRIES || seconds > MAX_WAIT_SECONDS) throw error;
        console.error(`${what}: ${describeCause(error)}; trying again${seconds ? ` in ${seconds} s` : ''}`);
        await sleep(1000 * seconds);
      }
    }
  }

  /** A hub that has never answered is most likely out of reach for good, so that fails at once. */
  private mayPass(error: unknown): boolean {
    if (error instanceof HubRefusal) return [408, 429].includes(error.status) || error.status >= 500;
    const code = errorCode(error);
    if (code === undefined || expectedFailure(error)) return false;
    return this.hasAnswered || code === 'ECONNRESET';
  }
}

/** Fails the request, or later its body, once the server has been silent for `timeoutMs`. */
async function send(url: URL, headers: Record<string, string>, timeoutMs: number): Promise<IncomingMessage> {
  const silence = new AbortController();
  const timer = setTimeout(() => silence.abort(), timeoutMs);
  try {
    const response = await request(url.href, { headers, proxy: proxyFor(url), signal: silence.signal });
    return response.setTimeout(timeoutMs, () => response.destroy(new HubTimeout(timeoutMs)));
  } catch (error) {
    throw silence.signal.aborted ? new HubTimeout(timeoutMs) : error;
  } finally {
    clearTimeout(timer);
  }
}
