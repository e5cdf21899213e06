import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { request } from 'node:http';
import { json } from 'node:stream/consumers';
import { until } from '../../../../support/sandbox.js';

/** Serves a GGUF on a socket beside it while `use` runs. `use` gets a function that posts JSON to a route. */
export async function withLlamaServer(model, use) {
  const socketPath = `${model}.sock`;
  const flags = [
    '--threads',
    '1',
    '--ctx-size',
    '512',
    '--parallel',
    '1',
    '--cache-ram',
    '0',
    '--fit',
    'off',
  ];
  const server = spawn(
    'llama-server',
    ['--model', model, '--host', socketPath, '--jinja', '--no-warmup', '--no-webui', ...flags],
    { stdio: ['ignore', 'ignore', 'pipe'] },
  );
  let log = '';
  server.stderr.on('data', (bytes) => (log += bytes));
  const closed = once(server, 'close');

  async function ask(path, body) {
    const sent = request({ socketPath, path, method: body ? 'POST' : 'GET', agent: false });
    const [response] = await once(sent.end(JSON.stringify(body)), 'response');
    const answer = await json(response);
    if (answer.error) throw new Error(`${path}: ${answer.error.message}`);
    return answer;
  }

  try {
    await until(() => {
      if (server.exitCode !== null || server.signalCode) throw new Error(`llama-server ended:\n${log}`);
      return ask('/health').catch(() => false);
    }, 'llama-server');
    return await use(ask);
  } finally {
    server.kill('SIGKILL');
    await closed;
  }
}
