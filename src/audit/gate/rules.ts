/** An auditor's conditions for a release, and the small YAML file that holds them. */
import { dirname, resolve } from 'node:path';
import { parseDocument } from 'yaml';
import type { z } from 'zod';
import { TritiumError } from '../../errors.js';
import { conform, flag, oneOf, section, text, wholeNumber } from '../../formats/schema.js';
import { readPolicy } from '../../ledger/witness-records.js';
import { duration } from '../../plan/budget-schema.js';
import { readSettings } from '../../platform/files/text.js';

const gateFile = section(
  {
    max_amendments: wholeNumber(0).optional(),
    isolation: oneOf(['namespaces', 'landlock']).optional(),
    max_looks: wholeNumber(0).optional(),
    within_budget: flag.optional(),
    max_spend: duration.optional(),
    witnesses: text.optional(),
  },
  'rules such as `max_looks: 1`, one to a line, with a space after the colon',
);

/** `isolation` is the weakest method that is allowed, `max_spend` is in milliseconds, and `witnesses` is a policy's path. */
export type Gate = z.infer<typeof gateFile>;

function hasRules(gate: Gate): boolean {
  return Object.values<unknown>(gate).some((value) => value !== undefined && value !== false);
}

export function readGate(path: string): Gate {
  // The parser takes no lone CR for a line break, so a comment would swallow the rules after it.
  const document = parseDocument(readSettings(path, 'gate').replace(/\r\n?/g, '\n'));
  const [problem] = [...document.errors, ...document.warnings];
  if (problem)
    throw new TritiumError('input', `${path}: ${problem.message.replace(/:?\n.*/s, '')}; correct its YAML`);
  const gate = conform(gateFile, document.toJS() ?? {}, path);
  if (!hasRules(gate))
    throw new TritiumError(
      'input',
      `${path} has no rule, so anything would pass; add one such as \`max_looks: 1\``,
    );
  if (gate.witnesses === undefined) return gate;
  const witnesses = resolve(dirname(path), gate.witnesses);
  if (readPolicy(witnesses).quorum === null)
    throw new TritiumError(
      'input',
      `${witnesses} has \`quorum none\`, so anything would pass; name a witness or group there`,
    );
  return { ...gate, witnesses };
}
