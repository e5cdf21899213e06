import type { Command } from 'commander';
import { withHeads } from '../../../audit/heads.js';
import { Home } from '../../../platform/home.js';
import { printResult, type JsonFlag } from '../../shared/io.js';

async function anchor(flags: JsonFlag): Promise<void> {
  const { origin, size, root, note } = await withHeads(new Home(), ({ head }) => head);
  printResult(flags, { ledger: origin, size, root: root.toString('base64'), note }, () => note.trimEnd());
}

export const examples = ['audit anchor > monday.head'];

export function define(command: Command): void {
  command.action(anchor);
}
