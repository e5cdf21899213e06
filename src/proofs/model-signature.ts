/** OpenSSF model signatures, version 1.0: a Sigstore bundle around DSSE around an in-toto Statement, signed with P-256. */
import { createECDH, createHash, createPrivateKey, createPublicKey, hkdfSync } from 'node:crypto';
import { sign, verify, type KeyObject } from 'node:crypto';
import { z } from 'zod';
import { canonicalJson } from '../events/canonical.js';
import { hash, text } from '../events/values.js';
import { preAuthenticationEncoding } from './dsse.js';
import type { Signer } from './signed-note.js';

const PAYLOAD_TYPE = 'application/vnd.in-toto+json';
const CURVE = 'prime256v1';
const CURVE_ORDER = 0xffffffff00000000ffffffffffffffffbce6faada7179e84f3b9cac2fc632551n;

export interface ModelKey {
  readonly secret: KeyObject;
  /** The public key. */
  readonly pem: string;
}

export interface ModelManifest {
  readonly name: string;
  /** Each file's path inside the model, or `.` for a model that is one file, with its SHA-256 in hex. */
  readonly files: readonly { readonly name: string; readonly sha256: string }[];
  /** The paths that a verifier skips. */
  readonly ignored: readonly string[];
  readonly hasLinks: boolean;
}

const pemOf = (key: KeyObject): string => key.export({ format: 'pem', type: 'spki' }).toString();
const sha256 = (bytes: string | Buffer): string => createHash('sha256').update(bytes).digest('hex');

/**
 * Derives the P-256 key from the ledger's secret key, since the format has no Ed25519. With no file of its own, it is
 * hidden, backed up, rotated and destroyed whenever the ledger's key is. The spare 128 bits remove the modulo's bias.
 */
export function modelKeyOf({ signerKey }: Signer): ModelKey {
  const derived = Buffer.from(hkdfSync('sha256', signerKey, '', 'tritium model key v1', 48));
  const scalar = (BigInt(`0x${derived.toString('hex')}`) % (CURVE_ORDER - 1n)) + 1n;
  const secretBytes = Buffer.from(scalar.toString(16).padStart(64, '0'), 'hex');
  const pair = createECDH(CURVE);
  pair.setPrivateKey(secretBytes);
  const point = pair.getPublicKey();
  const [d, x, y] = [secretBytes, point.subarray(1, 33), point.subarray(33)].map((bytes) =>
    bytes.toString('base64url'),
  );
  const secret = createPrivateKey({ format: 'jwk', key: { kty: 'EC', crv: 'P-256', d, x, y } });
  return { secret, pem: pemOf(createPublicKey(secret)) };
}

/** The bytes of the statement that is signed. */
export function modelStatement({ name, files, ignored, hasLinks }: ModelManifest): Buffer {
  const resources = files
    .map((file) => ({ name: file.name, algorithm: 'sha256', digest: file.sha256 }))
    .sort((left, right) => Buffer.compare(Buffer.from(left.name), Buffer.from(right.name)));
  const root = sha256(Buffer.from(resources.map(({ digest }) => digest).join(''), 'hex'));
  const serialization = {
    method: 'files',
    hash_type: 'sha256',
    allow_symlinks: hasLinks,
    ...(ignored.length > 0 && { ignore_paths: ignored }),
  };
  return Buffer.from(
    canonicalJson({
      _type: 'https://in-toto.io/Statement/v1',
      subject: [{ name, digest: { sha256: root } }],
      predicateType: 'https://model_signing/signature/v1.0',
      predicate: { serialization, resources },
    }),
  );
}

function signatureFile(pem: string, statement: Buffer, signature: Buffer): string {
  return canonicalJson({
    mediaType: 'application/vnd.dev.sigstore.bundle.v0.3+json',
    verificationMaterial: { publicKey: { hint: sha256(pem) }, tlogEntries: [] },
    dsseEnvelope: {
      payload: statement.toString('base64'),
      payloadType: PAYLOAD_TYPE,
      signatures: [{ keyid: '', sig: signature.toString('base64') }],
    },
  });
}

/** Returns the text of a signature file. */
export function signModel(manifest: ModelManifest, { secret, pem }: ModelKey): string {
  const statement = modelStatement(manifest);
  const signature = sign('sha256', preAuthenticationEncoding(PAYLOAD_TYPE, statement), secret);
  return signatureFile(pem, statement, signature);
}

const fileSchema = z.object({
  dsseEnvelope: z.object({ payload: text, signatures: z.tuple([z.object({ sig: text })]) }),
});
const statementSchema = z.object({
  predicate: z.object({ resources: z.array(z.object({ name: text, digest: hash })) }),
});

export interface OpenedModelSignature {
  readonly statement: Buffer;
  /** The SHA-256 of each file, by its name. */
  readonly digests: ReadonlyMap<string, string>;
}

/** Returns undefined unless `file` is one that `signModel` wrote with the P-256 key `pem`. */
export function openModelSignature(file: string, pem: string): OpenedModelSignature | undefined {
  try {
    const key = createPublicKey(pem);
    const { payload, signatures } = fileSchema.parse(JSON.parse(file)).dsseEnvelope;
    const [statement, signature] = [Buffer.from(payload, 'base64'), Buffer.from(signatures[0].sig, 'base64')];
    const isGenuine =
      key.asymmetricKeyDetails?.namedCurve === CURVE &&
      pemOf(key) === pem &&
      file === signatureFile(pem, statement, signature) &&
      verify('sha256', preAuthenticationEncoding(PAYLOAD_TYPE, statement), key, signature);
    if (!isGenuine) return undefined;
    const { resources } = statementSchema.parse(JSON.parse(statement.toString())).predicate;
    return { statement, digests: new Map(resources.map(({ name, digest }) => [name, digest])) };
  } catch {
    // The key, the JSON or its shape is malformed.
    return undefined;
  }
}
