/** Decides who may ask: a request needs this server's name in its Host header, and the token. */
import { createHash, timingSafeEqual } from 'node:crypto';
import { isIPv6 } from 'node:net';
import { hostname, networkInterfaces } from 'node:os';
import type { Request, RequestHandler, Response } from 'express';
import { lockedPage } from '../views/ui/page.js';

const LOOPBACK_NAMES = ['localhost', '127.0.0.1', '[::1]'];
const EVERY_ADDRESS = ['0.0.0.0', '::'];
const HOST_HEADER = /^(\[[\da-f:.]+\]|[\w.-]+)(?::\d{1,5})?$/;
const REMEDY = 'open the link that `tritium ui` printed';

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

function refuse(response: Response, status: number, message: string): void {
  response.status(status).type('text/plain').send(`${message}\n`);
}

/** Whether the browser says that a page of another site or port made the request. Following a link is allowed. */
function isFromAnotherPage({ headers }: Request): boolean {
  const { origin, host, 'sec-fetch-site': site = 'none', 'sec-fetch-mode': mode } = headers;
  if (origin !== undefined && origin.replace(/^https?:\/\//, '') !== host) return true;
  return site !== 'none' && site !== 'same-origin' && mode !== 'navigate';
}

/** Any port is accepted in the Host header, since a tunnel may give the server another. */
export function requireOwnHost(names: readonly string[]): RequestHandler {
  return (request, response, next) => {
    response.set(HEADERS);
    const [, name = ''] = HOST_HEADER.exec(request.headers.host?.toLowerCase() ?? '') ?? [];
    if (!names.includes(name))
      return refuse(response, 403, `The Host header does not name this server; ${REMEDY}.`);
    if (isFromAnotherPage(request))
      return refuse(response, 403, 'Requests from the pages of other sites are refused.');
    next();
  };
}

/**
 * The token comes in the query or in a header. It is never a cookie, which a browser would send to every port of the host.
 * A reload therefore has no token, and gets an empty page whose script asks again with the one that it has stored.
 */
export function requireToken(token: string): RequestHandler {
  const hash = (text: string): Buffer => createHash('sha256').update(text).digest();
  const isToken = (given: unknown): boolean =>
    typeof given === 'string' && timingSafeEqual(hash(given), hash(token));
  return (request, response, next) => {
    const bearer = /^Bearer +(.+)$/i.exec(request.headers.authorization ?? '')?.[1];
    if (isToken(request.query.token) || isToken(bearer)) return next();
    response.set('www-authenticate', 'Bearer');
    const isPage = !request.path.startsWith('/api') && request.accepts('text', 'html') === 'html';
    if (isPage) response.status(401).send(lockedPage());
    else refuse(response, 401, `The token is missing, or is that of an earlier start; ${REMEDY}.`);
  };
}
