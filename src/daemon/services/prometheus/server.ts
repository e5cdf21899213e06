/** Answers `GET /metrics`, and nothing else. */
import { once } from 'node:events';
import type { IncomingMessage, ServerResponse } from 'node:http';
import { Registry } from 'prom-client';
import { http } from '../../../platform/http.js';
import type { Context } from '../../context.js';
import { toFailure } from '../../log.js';
import { collectMetrics, commitHistogram } from './metrics.js';

/** Scrapers must not be able to use up the descriptors that stages and locks need. */
const MAX_CONNECTIONS = 32;
const IDLE_TIMEOUT_MS = 30_000;

/** Starts the server, and returns a function that stops it. */
export async function serveMetrics(
  context: Context,
  address: { host: string; port: number },
): Promise<() => void> {
  const { ledger, log } = context;
  const commits = commitHistogram();

  const answer = async ({ method, url }: IncomingMessage, response: ServerResponse): Promise<unknown> => {
    if (url?.split('?')[0] !== '/metrics')
      return response.writeHead(404).end('The metrics are at /metrics.\n');
    if (method !== 'GET' && method !== 'HEAD') return response.writeHead(405, { allow: 'GET, HEAD' }).end();
    const registry = new Registry();
    for (const metric of [...collectMetrics(context), commits]) registry.registerMetric(metric);
    const text = await registry.metrics();
    return response.writeHead(200, { 'content-type': registry.contentType }).end(text);
  };
  const server = http.createServer((request, response) => {
    answer(request, response).catch((error: unknown) =>
      response.writeHead(500).end(`${toFailure(error, log).message}\n`),
    );
  });
  server.maxConnections = MAX_CONNECTIONS;
  server.timeout = IDLE_TIMEOUT_MS;
  await once(server.listen(address), 'listening');
  server.on('error', (error) => log('warning', `metrics: ${error.message}`));
  const timing = ledger.commitTimes.subscribe((ms) => commits.observe(ms / 1000));
  return () => {
    timing.unsubscribe();
    server.close().closeAllConnections();
  };
}
