/** A statement is a signed note of two lines: a title, then canonical JSON that names the signing key. */
import type { z } from 'zod';
import { TritiumError } from '../errors.js';
import { canonicalJson } from '../events/canonical.js';
import { anchor, carry, type Anchor, type Carry } from '../events/statements.js';
import { NoteError, openNote, unverifiedText, type Signer } from './signed-note.js';

export interface StatementFormat<Body> {
  sign(body: Body, signer: Signer): string;
  /** Checks the signature against the key that the statement names. The caller decides whether to trust that key. */
  open(note: string): Body;
}

/** Throws if this is a validly signed statement of a newer version. Every version has `public_key` in line two. */
function refuseNewer(note: string, title: string): void {
  const [, kind, key] = /^(tritium \w+ v)\d+\n.*"public_key":"([^"]+)"/.exec(note) ?? [];
  if (kind === undefined || !title.startsWith(kind)) return;
  openNote(note, key ?? '');
  throw new TritiumError(
    'unestablished',
    `a newer tritium signed the note "${note.split('\n', 1).join()}"; upgrade tritium`,
  );
}

function statementFormat<Body extends { public_key: string }>(
  title: string,
  schema: z.ZodType<Body>,
): StatementFormat<Body> {
  return {
    sign: (body, signer) => signer.sign(`${title}\n${canonicalJson(body)}\n`),
    open(note) {
      const [firstLine, json = ''] = unverifiedText(note).split('\n');
      if (firstLine !== title) refuseNewer(note, title);
      if (firstLine !== title) throw new NoteError(`its first line is not "${title}"`);
      let body: Body;
      try {
        body = schema.parse(JSON.parse(json));
      } catch {
        throw new NoteError('its second line is malformed');
      }
      openNote(note, body.public_key);
      return body;
    },
  };
}

export const ANCHOR: StatementFormat<Anchor> = statementFormat('tritium anchor v1', anchor);
export const CARRY: StatementFormat<Carry> = statementFormat('tritium carry v1', carry);
