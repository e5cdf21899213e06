/** Recognises files that hold a credential, by name or by content. They are never copied into the store or a bundle. */
import { basename } from 'node:path';
import { EXECUTORS } from '../executors/index.js';
import { findTokens, holdsPlainToken } from '../formats/credentials.js';
import { spellingsOf } from '../formats/masking.js';

const SCRIPTS = ['sh', ...EXECUTORS.flatMap(({ scriptExtension }) => scriptExtension ?? [])];
/** These files are searched for credentials as strictly as a plan. Larger ones are data, such as a vocabulary. */
const CONFIGURATION = new RegExp(`\\.(json|ya?ml|toml|ini|cfg|conf|properties|${SCRIPTS.join('|')})$`, 'i');
const MAX_CONFIGURATION_BYTES = 256 << 10;

const SETTINGS_SUFFIX = /(\.(txt|json|ya?ml|toml|ini|cfg|conf|csv))?$/.source;

/** These must not match a tokenizer's files, such as `tokens.json` and `added_tokens.json`. */
const SECRET_NAMES = [
  /^\.env|\.env$/,
  /^[._]netrc$|^\.(pgpass|npmrc|pypirc|htpasswd|s3cfg|boto)$/,
  /^id_(rsa|dsa|ecdsa|ed25519)(?!.*\.pub$)/,
  /\.(pem|key|p12|pfx|ppk|jks|keystore|kdbx)$/,
  /^(kaggle\.json|rclone\.conf|stored_tokens|kubeconfig)$|^(service[-_]account|client_secret).*\.json$/,
  new RegExp(
    `(^|[._-])(token|secrets?|credentials?|passwords?|(api|access|private)[_-]?keys?)${SETTINGS_SUFFIX}`,
  ),
];
const SECRET_FOLDER = /(^|\/)\.(ssh|aws|azure|gnupg|kube|docker|secrets?)\//;

export function isSecretFile(path: string): boolean {
  const name = basename(path).toLowerCase();
  return SECRET_FOLDER.test(path) || SECRET_NAMES.some((pattern) => pattern.test(name));
}

/** Whether a file's bytes hold a recognisable token, or one of the secret `values`. */
export function holdsCredential(path: string, bytes: Buffer, values: readonly string[] = []): boolean {
  if (spellingsOf(values).some((spelling) => bytes.includes(spelling))) return true;
  if (bytes.includes(0)) return false;
  const text = bytes.toString('latin1');
  const isConfiguration = CONFIGURATION.test(path) && bytes.length <= MAX_CONFIGURATION_BYTES;
  return isConfiguration ? findTokens(text).length > 0 : holdsPlainToken(text);
}
