/** Turns a failed fetch into its cause and remedy. */
import { errorCode, expectedFailure, TritiumError } from '../../../../errors.js';
import { proxyFor } from '../../../../platform/proxy.js';
import { describeCause, HubRefusal, type HubClient } from './client.js';
import { DEFAULT_BRANCH, type HubName } from './names.js';

const LOG_IN = 'run `hf auth login` or set HF_TOKEN';

/** Explains a refusal that repeating the command would not cure. */
function explainRefusal(
  refusal: HubRefusal,
  { name, revision = DEFAULT_BRANCH }: HubName,
  { token }: HubClient,
  hub: string,
): string | undefined {
  const { status, headers, isFromHub } = refusal;
  if (!isFromHub) return undefined;
  const [code, reason] = [headers['x-error-code'], String(headers['x-error-message'])];
  const isTokenRefused = /invalid credentials|token .*(expired|invalid)/i.test(reason);
  if (token && status === 401 && (isTokenRefused || code === 'GatedRepo'))
    return `${hub} does not accept the token in ${token.origin}, so ${name} was not fetched; make a new one, and ${LOG_IN}`;
  if (code === 'GatedRepo') {
    return token
      ? `${name} is a gated model, and the token in ${token.origin} has no access to it; ask for access at ${hub}/${name}, and let the token read gated repositories`
      : `${name} is a gated model; ask for access at ${hub}/${name}, then ${LOG_IN}`;
  }
  if (code === 'RevisionNotFound')
    return `${name} has no branch, tag or commit ${revision}; choose one from ${hub}/${name}`;
  if (![401, 403, 404].includes(status)) return undefined;
  const access = token ? `that the token in ${token.origin} may read it` : `for a private model ${LOG_IN}`;
  return `${name} is not a folder, and ${hub} answers with ${refusal.message} for it; check the name, and ${access}`;
}

function networkRemedy(error: unknown): string {
  if (error instanceof HubRefusal && error.status === 429)
    return `wait and repeat the command; the limit is higher if you ${LOG_IN}`;
  if (/CERT|SELF_SIGNED|UNABLE_TO_VERIFY/.test(errorCode(error) ?? ''))
    return "if your network has its own certificate authority, name that one's file in NODE_EXTRA_CA_CERTS";
  return 'check the network and repeat the command, which resumes the download, or name a folder';
}

export function fetchFailure(error: unknown, model: HubName, client: HubClient): unknown {
  if (expectedFailure(error)) return error;
  // Neither address is shown whole, since it may hold a password.
  const url = new URL(client.endpoint);
  const hub = `${url.origin}${url.pathname}`.replace(/\/$/, '');
  const explained = error instanceof HubRefusal ? explainRefusal(error, model, client, hub) : undefined;
  if (explained !== undefined) return new TritiumError('input', explained);
  const proxy = proxyFor(url);
  const route = proxy ? `${hub} through the proxy ${proxy.host}` : hub;
  return new TritiumError(
    'unestablished',
    `${model.name} could not be fetched from ${route} (${describeCause(error)}); ${networkRemedy(error)}`,
  );
}
