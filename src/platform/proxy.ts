/** The proxy that `https_proxy`, `http_proxy`, `all_proxy` and `no_proxy` choose, read as curl and Python do. */
import type { RequestOptions } from 'node:https';
import { TritiumError } from '../errors.js';

/** The lower-case name wins over the upper-case one. */
function variable(name: string): { name: string; value: string } | undefined {
  return [name, name.toUpperCase()]
    .map((each) => ({ name: each, value: process.env[each]?.trim() ?? '' }))
    .find(({ value }) => value !== '');
}

/** An IPv6 address loses its brackets. */
const bareHost = ({ hostname }: URL) => hostname.replace(/^\[|\]$/g, '');

/** An entry of `no_proxy` covers its subdomains too, and may name a port. */
function isExempt(url: URL): boolean {
  const { hostname, port, protocol } = url;
  const names = [bareHost(url), hostname, `${hostname}:${port || (protocol === 'https:' ? '443' : '80')}`];
  return (
    variable('no_proxy')
      ?.value.toLowerCase()
      .split(/[,\s]+/) ?? []
  ).some((entry) => {
    const domain = entry.replace(/^\*?\./, '');
    return entry === '*' || names.some((name) => name === domain || name.endsWith(`.${domain}`));
  });
}

export function proxyFor(url: URL): URL | undefined {
  const setting = variable(`${url.protocol.slice(0, -1)}_proxy`) ?? variable('all_proxy');
  if (!setting || isExempt(url)) return undefined;
  const address = setting.value.includes('://') ? setting.value : `http://${setting.value}`;
  if (/^https?:/i.test(address) && URL.canParse(address)) return new URL(address);
  // The value may hold a password, so it is not shown.
  throw new TritiumError(
    'input',
    `${setting.name} does not name an HTTP proxy, and SOCKS is not supported; write it as http://HOST:PORT, or add ${url.hostname} to no_proxy`,
  );
}

/**
 * Returns the options that send a request through the proxy. The agents stay at version 7, since later ones
 * import `node:http` as an ES module, which on Node 22 loads `fetch`.
 */
export async function proxyOptions(proxy: URL, target: URL, signal?: AbortSignal): Promise<RequestOptions> {
  // The signal also ends the connection to a proxy that never answers.
  const connection = { signal };
  if (target.protocol === 'http:')
    return { agent: new (await import('http-proxy-agent')).HttpProxyAgent(proxy, connection) };
  const { checkServerIdentity } = await import('node:tls');
  return {
    agent: new (await import('https-proxy-agent')).HttpsProxyAgent(proxy, connection),
    // For an IP address, the agent would check the certificate against "localhost".
    checkServerIdentity: (_, certificate) => checkServerIdentity(bareHost(target), certificate),
  };
}
