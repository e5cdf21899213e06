/** Free ports and readiness probes, on the loopback address only. */
import { once } from 'node:events';
import { connect } from 'node:net';
import { defer, map, retry, type Observable } from 'rxjs';
import { http } from '../../platform/http.js';

export { freePort } from '../../platform/http.js';

export const LOOPBACK = '127.0.0.1';
const PROBE_EVERY_MS = 100;
const PROBE_TIMEOUT_MS = 2000;
const MAX_ANSWER_BYTES = 1 << 20;

async function accepts(port: number): Promise<null> {
  const socket = connect(port, LOOPBACK);
  try {
    await once(socket, 'connect', { signal: AbortSignal.timeout(PROBE_TIMEOUT_MS) });
    return null;
  } finally {
    socket.destroy();
  }
}

function answers(port: number, path: string): Promise<string> {
  return new Promise((resolve, reject) => {
    const options = { agent: false, signal: AbortSignal.timeout(PROBE_TIMEOUT_MS) };
    http
      .get(`http://${LOOPBACK}:${port}/${path.replace(/^\//, '')}`, options, (response) => {
        const { statusCode = 0 } = response;
        let body = '';
        response.setEncoding('utf8').on('error', reject);
        response.on('data', (text: string) => {
          if ((body += text).length > MAX_ANSWER_BYTES) response.destroy(new Error('the answer is too long'));
        });
        response.on('end', () =>
          statusCode >= 200 && statusCode < 300 ? resolve(body) : reject(new Error(`status ${statusCode}`)),
        );
      })
      .on('error', reject);
  });
}

/** Probes until the service answers, then emits its answer. With no path, an accepted connection will do. */
export function readiness(port: number, path: string | null): Observable<string | null> {
  return defer(() => (path === null ? accepts(port) : answers(port, path))).pipe(
    retry({ delay: PROBE_EVERY_MS }),
    map((answer) => (answer === '' ? null : answer)),
  );
}
