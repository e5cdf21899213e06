/** HTTP without `fetch`, whose parser is WebAssembly (see `address-space.ts`). */
import { once } from 'node:events';
import type { IncomingMessage, RequestOptions } from 'node:http';
import { createServer, type AddressInfo } from 'node:net';
import { proxyOptions } from './proxy.js';

/** On Node 22, importing the module would also load `fetch`. */
export const http = process.getBuiltinModule('node:http');

const PROXY_AUTHENTICATION_REQUIRED = 407;

/** Sends a request, directly unless a `proxy` is given, and does not follow redirects. */
export async function request(
  url: string,
  { proxy, ...options }: RequestOptions & { readonly proxy?: URL } = {},
  body?: string,
): Promise<IncomingMessage> {
  const target = new URL(url);
  const client = target.protocol === 'https:' ? process.getBuiltinModule('node:https') : http;
  const route = proxy ? await proxyOptions(proxy, target, options.signal) : { agent: false };
  const sent = client.request(url, { ...options, ...route }).end(body);
  // The agent hands on a proxy's refusal to open a tunnel as if the server had sent it.
  const tunnel = { status: 200 };
  sent.once('proxyConnect', ({ statusCode }: { statusCode: number }) => (tunnel.status = statusCode));
  const [response] = (await once(sent, 'response')) as [IncomingMessage];
  // From here on, a failure reaches whoever reads the response.
  sent.on('error', (error) => response.destroy(error));
  if (proxy && (tunnel.status !== 200 || response.statusCode === PROXY_AUTHENTICATION_REQUIRED)) {
    response.destroy();
    throw new Error(`the proxy answered with HTTP status ${String(response.statusCode)}`);
  }
  return response;
}

/** Returns a TCP port that nothing listens on at the moment. */
export async function freePort(host = '127.0.0.1'): Promise<number> {
  const server = createServer().listen(0, host);
  await once(server, 'listening');
  const { port } = server.address() as AddressInfo;
  await once(server.close(), 'close');
  return port;
}
