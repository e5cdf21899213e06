/** Decides who may ask: a request needs this server's name in its Host header, and the token. */
import { createHash, timingSafeEqual } from 'node:crypto';
import { isIPv6 } from 'node:net';
import { hostname, networkInterfaces } from 'node:os';
import type { Request, RequestHandler } from 'express';

const LOOPBACK_NAMES = ['localhost', '127.0.0.1', '[::1]'];
const EVERY_ADDRESS = ['0.0.0.0', '::'];
const HOST_HEADER = /^(\[[\da-f:.]+\]|[\w.-]+)(?::(\d{1,5}))?$/;

const HEADERS = {
  'content-security-policy': [
    "default-src 'none'",
    ...['script', 'style', 'connect'].map((kind) => `${kind}-src 'self'`),
    "img-src 'self' data:",
    "form-action 'self'",
    "base-uri 'none'",
    "frame-ancestors 'none'",
  ].join('; '),
  'cache-control': 'no-store',
  'cross-origin-opener-policy': 'same-origin',
  'cross-origin-resource-policy': 'same-origin',
  'referrer-policy': 'same-origin',
  'x-content-type-options': 'nosniff',
};

export function asUrlHost(address: string): string {
  return isIPv6(address) ? `[${address}]` : address;
}

/** The names under which a server on this address may be asked. The first is the one to print. */
export function hostNames(address: string): string[] {
  const interfaces = (): string[] =>
    Object.values(networkInterfaces()).flatMap((each) => each?.map((one) => one.address) ?? []);
  const own = EVERY_ADDRESS.includes(address) ? [hostname(), ...interfaces()] : [address];
  return [...own.map((name) => asUrlHost(name).toLowerCase()), ...LOOPBACK_NAMES];
}

function cookieValue({ headers }: Request, name: string): string | undefined {
  const pair = headers.cookie?.split(/; */).find((each) => each.startsWith(`${name}=`));
  return pair?.slice(name.length + 1);
}

/** A page on another port of this machine is sent the cookie too, but its browser says where it comes from. */
function isFromAnotherPage({ headers }: Request): boolean {
  const { origin, host, 'sec-fetch-site': site = 'none', 'sec-fetch-mode': mode } = headers;
  if (origin !== undefined && origin.replace(/^https?:\/\//, '') !== host) return true;
  return site !== 'none' && site !== 'same-origin' && mode !== 'navigate';
}

/** Any port is accepted in the Host header, since a tunnel may give the server another. */
export function guardAccess(token: string, names: readonly string[]): RequestHandler {
  const hash = (text: string): Buffer => createHash('sha256').update(text).digest();
  const isToken = (given: unknown): boolean =>
    typeof given === 'string' && timingSafeEqual(hash(given), hash(token));
  return (request, response, next) => {
    const refuse = (status: number, message: string): void =>
      void response.status(status).type('text/plain').send(`${message}\n`);
    response.set(HEADERS);
    const [, name = '', port = ''] = HOST_HEADER.exec(request.headers.host?.toLowerCase() ?? '') ?? [];
    if (!names.includes(name))
      return refuse(
        403,
        'The Host header does not name this server; open the link that `tritium ui` printed.',
      );
    if (isFromAnotherPage(request)) return refuse(403, 'Requests from the pages of other sites are refused.');
    // Cookies are not kept apart by port, and a user may have tunnels to several homes.
    const cookie = `tritium-${port}`;
    const bearer = /^Bearer +(.+)$/i.exec(request.headers.authorization ?? '')?.[1];
    const isInLink = isToken(request.query.token);
    if (!isInLink && !isToken(cookieValue(request, cookie)) && !isToken(bearer)) {
      response.set('www-authenticate', 'Bearer');
      return refuse(
        401,
        'The token is missing, or is that of an earlier start; open the link that `tritium ui` printed.',
      );
    }
    if (isInLink) response.cookie(cookie, token, { httpOnly: true, sameSite: 'strict', encode: String });
    next();
  };
}
