import { existsSync, mkdirSync, renameSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { Client, planSubmission } from '../../dist/index.js';

export function configure(box, settings) {
  mkdirSync(box.home, { recursive: true });
  writeFileSync(join(box.home, 'next'), typeof settings === 'string' ? settings : JSON.stringify(settings));
  renameSync(join(box.home, 'next'), join(box.home, 'settings.yaml'));
}

/** Through the library, which costs no start of Node. */
export async function submitted(box, plan = 'plan.yaml') {
  if (!existsSync(join(box.home, 'tritiumd.pid'))) await box.daemon();
  return new Client({ home: box.home }).submit(planSubmission(box.path(plan)), { environment: box.env });
}

export async function played(box, plan) {
  const { status } = await submitted(box, plan);
  return new Client({ home: box.home }).follow(status.id);
}
