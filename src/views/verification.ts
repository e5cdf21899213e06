import type { Verification } from '../audit/findings.js';
import { counted, formatBytes } from './format.js';

export function verificationView({
  ok,
  ledger,
  hash_linked,
  signed,
  runs,
  problems,
  not_established,
}: Verification): string {
  const lines = [
    ok ? 'Verified.' : `Not verified: ${counted(problems.length, 'problem')}.`,
    ...problems.map(({ kind, message }) => `  ${kind}: ${message}`),
    `${ledger === null ? 'The ledger' : `Ledger ${ledger}`}: ${counted(hash_linked, 'event')} hash-linked and legal, ${signed} signed.`,
    ...runs
      .filter(({ evidence }) => evidence === 'checked')
      .map(
        ({ id, name, files, bytes }) =>
          `Run ${name} (${id}): read ${counted(files, 'file')}, ${formatBytes(bytes)}.`,
      ),
  ];
  const caveats = not_established.map((line) => `  ${line}`);
  return [...lines, ...(caveats.length > 0 ? ['Not established:', ...caveats] : [])].join('\n');
}
