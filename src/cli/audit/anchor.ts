import { withHeads } from '../../audit/heads.js';
import { Home } from '../../platform/home.js';
import { printResult, type JsonFlag } from '../shared/output.js';

export async function anchor(flags: JsonFlag): Promise<void> {
  const { origin, size, root, note } = await withHeads(new Home(), ({ head }) => head);
  printResult(flags, { ledger: origin, size, root: root.toString('base64'), note }, () => note.trimEnd());
}
