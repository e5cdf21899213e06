/** RFC 6962, section 2.1, word for word: slow, recursive, and sharing nothing with src/. */
import { createHash } from 'node:crypto';

function sha256(...parts) {
  return createHash('sha256').update(Buffer.concat(parts)).digest();
}

function split(leaves) {
  const k = 2 ** (Math.ceil(Math.log2(leaves.length)) - 1);
  return [leaves.slice(0, k), leaves.slice(k)];
}

export function treeHash(leaves) {
  if (leaves.length === 0) return sha256();
  if (leaves.length === 1) return sha256(Buffer.of(0), Buffer.from(leaves[0]));
  return sha256(Buffer.of(1), ...split(leaves).map(treeHash));
}

export function auditPath(m, leaves) {
  if (leaves.length === 1) return [];
  const [left, right] = split(leaves);
  return m < left.length
    ? [...auditPath(m, left), treeHash(right)]
    : [...auditPath(m - left.length, right), treeHash(left)];
}

export function consistencyProof(m, leaves, known = true) {
  if (m === leaves.length) return known ? [] : [treeHash(leaves)];
  const [left, right] = split(leaves);
  return m <= left.length
    ? [...consistencyProof(m, left, known), treeHash(right)]
    : [...consistencyProof(m - left.length, right, false), treeHash(left)];
}
