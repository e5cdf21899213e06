/** Starts `tritium ui` in a sandbox, and asks it as a browser or a script would. */
import { once } from 'node:events';
import { request } from 'node:http';
import { createInterface } from 'node:readline';
import { text } from 'node:stream/consumers';
import { until } from './sandbox.js';

export async function startUi(box, { args = ['--port', '0'], env } = {}) {
  const started = box.start(['ui', ...args], { env });
  const { child, output } = started;
  await until(() => output.stdout.includes('\n') || child.exitCode !== null, '`tritium ui`');
  if (child.exitCode !== null) throw new Error(`tritium ui exited ${child.exitCode}: ${output.stderr}`);
  const url = output.stdout.split('\n')[0];
  const { origin, port, searchParams } = new URL(url);
  const token = searchParams.get('token');

  /** The path is sent as it is written. `headers` replace the token's. */
  const open = async (path, { method, headers = { authorization: `Bearer ${token}` } } = {}) => {
    const sent = request({ host: '127.0.0.1', port, path, method, headers, agent: false }).end();
    return (await once(sent, 'response'))[0];
  };
  const ask = async (path, options) => {
    const response = await open(path, options);
    return { status: response.statusCode, headers: response.headers, body: await text(response) };
  };
  const json = async (path, options) => {
    const { status, body } = await ask(`/api${path}`, options);
    if (status !== 200) throw new Error(`${path} answered ${status}: ${body}`);
    return JSON.parse(body);
  };
  /** Returns a list that the stream's messages are added to. */
  const follow = async () => {
    const changes = [];
    createInterface(await open('/api/stream'))
      .on(
        'line',
        (line) => line.startsWith('data: ') && changes.push(JSON.parse(line.slice('data: '.length))),
      )
      .on('error', () => undefined);
    await until(() => changes.length > 0, 'the first message');
    return changes;
  };
  /** Returns the states that a verification went through. */
  const verify = async (run) => {
    const states = [await json(`/runs/${run}/verify`, { method: 'POST' })];
    await until(
      async () => states.push(await json(`/runs/${run}/verify`)) && states.at(-1).state !== 'running',
    );
    return states;
  };
  return { ...started, url, origin, port: Number(port), token, ask, json, follow, verify };
}
