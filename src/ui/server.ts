/** The HTTP server of `tritium ui`. It reads a home as `status` does, and never talks to the daemon. */
import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import type { Server } from 'node:http';
import type { AddressInfo } from 'node:net';
import express from 'express';
import { errorCode, errorMessage, expectedFailure, TritiumError } from '../errors.js';
import { http } from '../platform/http.js';
import { loadViews } from '../recipes/index.js';
import { hostNames, requireOwnHost, requireToken } from './access.js';
import { Context } from './context.js';
import { assetRoutes, routes } from './router.js';

const DEFAULT_PORT = 7433;
const TOKEN_BYTES = 24;

export interface UiOptions {
  readonly host: string;
  /** By default `DEFAULT_PORT`, or any free port if that is taken. */
  readonly port?: number;
  /** By default a random one. */
  readonly token?: string;
}

export interface Ui {
  /** With the token. */
  readonly url: string;
  readonly port: number;
  /** The address that it listens on. */
  readonly address: string;
  close(): void;
}

async function listen(server: Server, host: string, port: number | undefined): Promise<AddressInfo> {
  try {
    await once(server.listen(port ?? DEFAULT_PORT, host), 'listening');
    return server.address() as AddressInfo;
  } catch (error) {
    if (errorCode(error) !== 'EADDRINUSE')
      throw new TritiumError(
        'input',
        `cannot listen on ${host}: ${errorMessage(error)}; check --host and --port`,
      );
    if (port === undefined) return listen(server, host, 0);
    throw new TritiumError('held', `port ${port} is in use; choose another --port, or 0 for any free one`);
  }
}

/** Makes every row before the first page is asked for. A ledger that cannot be read is for that page to report. */
function prepare({ ledger, rows }: Context): void {
  try {
    ledger.refresh();
    for (const run of rows.listed()) rows.ofListed(run, false);
  } catch (error) {
    if (!expectedFailure(error)) throw error;
  }
}

export async function serveUi({
  host,
  port,
  token = randomBytes(TOKEN_BYTES).toString('hex'),
}: UiOptions): Promise<Ui> {
  const [context, names] = [new Context(await loadViews()), hostNames(host)];
  const app = express().disable('x-powered-by').disable('etag');
  app.use(requireOwnHost(names), assetRoutes(), requireToken(token), routes(context));
  const server = http.createServer(app);
  prepare(context);
  const bound = await listen(server, host, port).catch((error: unknown) => {
    context.close();
    throw error;
  });
  return {
    url: `http://${String(names[0])}:${bound.port}/?token=${token}`,
    port: bound.port,
    address: bound.address,
    close() {
      server.close().closeAllConnections();
      context.close();
    },
  };
}
