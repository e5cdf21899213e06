/** HTTP without `fetch`, whose parser is WebAssembly (see `address-space.ts`). */
import { once } from 'node:events';
import type { IncomingMessage, RequestOptions } from 'node:http';
import { createServer, type AddressInfo } from 'node:net';

/** On Node 22, importing the module would also load `fetch`. */
export const http = process.getBuiltinModule('node:http');

/** Sends a request, and does not follow redirects. */
export async function request(
  url: string,
  options: RequestOptions = {},
  body?: string,
): Promise<IncomingMessage> {
  const client = new URL(url).protocol === 'https:' ? process.getBuiltinModule('node:https') : http;
  const sent = client.request(url, { ...options, agent: false }).end(body);
  const [response] = (await once(sent, 'response')) as [IncomingMessage];
  // From here on, a failure reaches whoever reads the response.
  sent.on('error', (error) => response.destroy(error));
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
