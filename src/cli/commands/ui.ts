import { hostname } from 'node:os';
import { InvalidArgumentError, type Command } from 'commander';
import { TritiumError } from '../../errors.js';
import { environmentVariable } from '../../platform/home.js';
import { wholeNumberIn, type JsonFlag } from '../shared/io.js';

interface Flags extends JsonFlag {
  readonly host: string;
  readonly port?: number;
}

const MAX_PORT = 65_535;
const STOP_SIGNALS = ['SIGINT', 'SIGTERM'] as const;

/** To Node an empty address means every address, and a script's unset variable would open the page to the network. */
function address(text: string): string {
  if (text.trim() !== '') return text.replace(/^\[(.*)\]$/, '$1');
  throw new InvalidArgumentError('Give an address or a name of this machine.');
}

function chosenToken(): string | undefined {
  const token = environmentVariable('TRITIUM_UI_TOKEN');
  if (token === undefined || /^[\w-]{16,256}$/.test(token)) return token;
  throw new TritiumError(
    'input',
    'TRITIUM_UI_TOKEN must be 16 to 256 letters, digits, - or _; make one with `openssl rand -hex 24`, or unset it',
  );
}

function advice(bound: string, port: number): string {
  if (!/^(127\.|::1$)/.test(bound))
    return 'Other machines can reach it, and its traffic is not encrypted. An ssh tunnel to the default --host is safer.';
  return `From another machine, first run there: ssh -N -L ${port}:${bound === '::1' ? '[::1]' : bound}:${port} ${hostname()}`;
}

async function ui({ host, port, json }: Flags): Promise<void> {
  const { serveUi } = await import('../../ui/server.js');
  const server = await serveUi({ host, port, token: chosenToken() });
  const stopped = new Promise((resolve) => STOP_SIGNALS.forEach((signal) => process.once(signal, resolve)));
  process.stdout.write(`${json ? JSON.stringify({ url: server.url, port: server.port }) : server.url}\n`);
  process.stderr.write(
    `Open that link in a browser. Ctrl-C stops the page, and no run.\n${advice(server.address, server.port)}\n`,
  );
  await stopped;
  server.close();
}

export const examples = ['ui  # prints the link to open', 'ui --port 8000'];

export function define(command: Command): void {
  command
    .option(
      '--port <n>',
      'the port to listen on, or 0 for any; by default 7433, if that is free',
      wholeNumberIn(0, MAX_PORT),
    )
    .option('--host <address>', 'the address to listen on', address, '127.0.0.1')
    .action(ui);
}
