/** The blobs that each event refers to, and their schemas. */
import { z } from 'zod';
import { environmentRecord } from '../../events/environment.js';
import { frozenPlan } from '../../events/frozen-plan.js';
import { manifest } from '../../events/sources.js';
import { withheldFile } from '../../events/statements.js';
import { digest, fileDigest, text } from '../../events/values.js';
import type { LedgerEvent } from '../../events/vocabulary.js';

const listing = z.array(
  z.union([
    z.strictObject({ digest, link: text.optional(), path: text }),
    z.strictObject({ link: text, path: text, to: z.enum(['folder', 'nothing']).optional() }),
  ]),
);
const withheldFiles = z.array(withheldFile).min(1);
const checkpointFiles = z.array(fileDigest).min(1);

/** A blob without a schema is plain text that no rule reads. */
export interface NamedBlob {
  readonly digest: string;
  readonly schema?: z.ZodType;
}

function named(given: unknown, schema?: z.ZodType): NamedBlob[] {
  return typeof given === 'string' ? [{ digest: given, schema }] : [];
}

export function blobsNamedBy({ type, data }: LedgerEvent): NamedBlob[] {
  switch (type) {
    case 'run.created':
      return [...named(data.plan, frozenPlan), ...named(data.source_digest), ...named(data.carry?.note)];
    case 'run.amended':
      return [...named(data.plan, frozenPlan), ...named(data.source_digest)];
    case 'anchor.superseded':
      return named(data.anchor);
    case 'input.frozen':
    case 'evidence.recorded':
    case 'output.abandoned':
    case 'output.held':
    case 'output.reused':
      return data.kind === 'folder' ? named(data.digest, listing) : [];
    case 'launch.started':
      return [...named(data.stamps), ...named(data.touched), ...named(data.mount_points)];
    case 'environment.recorded':
      return named(data.environment, environmentRecord);
    case 'sources.stored':
      return named(data.manifest, manifest);
    case 'launch.checked':
      return named(data.touched);
    case 'service.ready':
      return named(data.answer);
    case 'checkpoint.saved':
      return named(data.files, checkpointFiles);
    case 'evidence.withheld':
      return named(data.files, withheldFiles);
    case 'run.attested':
      return named(data.envelope);
    case 'model.signed':
      return named(data.signature);
    default:
      return [];
  }
}
