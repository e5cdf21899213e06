// A hub and a proxy on loopback, which answer as huggingface_hub expects.
import { createHash } from 'node:crypto';
import { once } from 'node:events';
import { readdirSync, readFileSync } from 'node:fs';
import { createServer, request as forward } from 'node:http';
import { createServer as createTlsServer } from 'node:https';
import { connect } from 'node:net';
import { join } from 'node:path';
import { scratchFolder } from '../../../formats/helpers.js';

export const COMMIT = 'c0'.repeat(20);
const PAGE_SIZE = 4;
const CLIENT_VARIABLES = /^(HF_|HUGGING_?FACE_|TRANSFORMERS_OFFLINE$|(https?|all|no)_proxy$)/i;

export const sha256 = (bytes) => createHash('sha256').update(bytes).digest('hex');

export function filesIn(folder) {
  return Object.fromEntries(readdirSync(folder).map((name) => [name, readFileSync(join(folder, name))]));
}

/** Starts a server, and returns its address and a function that stops it. */
export async function serve(t, handler, tls) {
  const server = (tls ? createTlsServer(tls, handler) : createServer(handler)).listen(0, '127.0.0.1');
  await once(server, 'listening');
  const stop = () => server.close().closeAllConnections();
  t.teardown(stop);
  return { server, stop, address: `http${tls ? 's' : ''}://127.0.0.1:${server.address().port}` };
}

function listing(files, folder) {
  const entries = new Map();
  for (const [path, bytes] of Object.entries(files).filter(([path]) => path.startsWith(folder))) {
    const [name, nested] = path.slice(folder.length).split('/');
    const file = {
      type: 'file',
      size: bytes.length,
      oid: createHash('sha1').update(`blob ${bytes.length}\0`).update(bytes).digest('hex'),
      lfs: path.endsWith('.safetensors') ? { oid: sha256(bytes) } : undefined,
    };
    entries.set(name, { path: folder + name, ...(nested ? { type: 'directory', size: 0 } : file) });
  }
  return [...entries.values()];
}

export function sendRange({ headers }, response, bytes) {
  const start = Number(/^bytes=(\d+)-$/.exec(headers.range)?.[1] ?? 0);
  if (start > 0)
    response.writeHead(206, { 'content-range': `bytes ${start}-${bytes.length - 1}/${bytes.length}` });
  response.end(bytes.subarray(start));
}

/**
 * Serves `acme/tiny`. A test may edit `refs` and `commits`, replace `send` to spoil a download, or set `intercept`,
 * which returns something if it has answered. `variables` point a client at this hub and at an empty home.
 */
export async function startHub(t, files, tls) {
  const home = scratchFolder(t);
  const hub = { home, cache: join(home, 'hub'), refs: { main: COMMIT }, commits: { [COMMIT]: files } };
  Object.assign(hub, { requests: [], sent: [], send: sendRange, intercept() {} });
  function answer(request, response) {
    hub.requests.push(request);
    if (hub.intercept(request, response)) return;
    const refuse = (status, code) => response.writeHead(status, { 'x-error-code': code }).end();
    const { pathname, searchParams } = new URL(request.url, hub.address);
    const [, kind, revision, path = ''] =
      /^(?:\/api\/models)?\/acme\/tiny\/(revision|tree|resolve)\/([^/]+)\/?(.*)$/.exec(pathname) ?? [];
    if (!kind) return refuse(401, 'RepoNotFound');
    const sha = hub.refs[decodeURIComponent(revision)] ?? revision;
    const stored = hub.commits[sha];
    if (!stored) return refuse(404, 'RevisionNotFound');
    if (kind === 'revision') return response.end(JSON.stringify({ sha }));
    if (kind === 'tree') {
      const [entries, start] = [listing(stored, path && `${path}/`), Number(searchParams.get('cursor'))];
      if (start + PAGE_SIZE < entries.length)
        response.setHeader('link', `<${hub.address}${pathname}?cursor=${start + PAGE_SIZE}>; rel="next"`);
      return response.end(JSON.stringify(entries.slice(start, start + PAGE_SIZE)));
    }
    if (!stored[path]) return refuse(404, 'EntryNotFound');
    hub.sent.push(path);
    return hub.send(request, response, stored[path], path);
  }
  Object.assign(hub, await serve(t, answer, tls));
  const inherited = Object.keys(process.env).filter((name) => CLIENT_VARIABLES.test(name));
  const cleared = Object.fromEntries(inherited.map((name) => [name, '']));
  hub.variables = { ...cleared, HF_ENDPOINT: hub.address, HF_HOME: home };
  return hub;
}

/** A proxy that leads only to `hub`, and only for the user `me` with the password `p@ss`. */
export async function startProxy(t, hub) {
  const seen = [];
  const { port } = hub.server.address();
  const isAllowed = ({ headers }) => headers['proxy-authorization'] === `Basic ${btoa('me:p@ss')}`;
  const { server, address } = await serve(t, (request, response) => {
    seen.push(request);
    if (!isAllowed(request)) return response.writeHead(407).end();
    const options = { host: '127.0.0.1', port, path: request.url, headers: request.headers, agent: false };
    forward(options, (reply) => reply.pipe(response.writeHead(reply.statusCode, reply.headers))).end();
  });
  server.on('connect', (request, socket) => {
    seen.push(request);
    socket.on('error', () => {});
    if (!isAllowed(request)) return socket.end('HTTP/1.1 403 Forbidden\r\n\r\n');
    const upstream = connect(port, '127.0.0.1').on('error', () => socket.destroy());
    socket.write('HTTP/1.1 200 OK\r\n\r\n');
    socket.pipe(upstream).pipe(socket);
  });
  return { seen, host: new URL(address).host };
}
