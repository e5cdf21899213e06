/** `tritium verify` with an auditor's rules. They are judged only once the history itself has passed. */
import { TritiumError } from '../../errors.js';
import type { Home } from '../../platform/home.js';
import { Ancestry } from '../ancestry/ancestry.js';
import { ancestryOf, eventsIn } from '../bundle/history.js';
import { verifyBundle, type BundleOptions } from '../bundle/verify.js';
import { conclude, type Verification } from '../findings.js';
import type { VerifyOptions } from '../verify.js';
import { applyGates } from './judge.js';
import type { Gate } from './rules.js';

function withWitnesses<Options extends BundleOptions>(options: Options, gates: readonly Gate[]): Options {
  const [policy, another] = [options.policy, ...gates.map(({ witnesses }) => witnesses)].filter(
    (each) => each !== undefined,
  );
  if (another === undefined) return { ...options, policy };
  throw new TritiumError(
    'input',
    `${String(policy)} and ${another} are both witness policies; give one, with a group for each quorum`,
  );
}

export function gateBundle(
  path: string,
  options: BundleOptions,
  gates: readonly Gate[],
): Promise<Verification> {
  return verifyBundle(path, withWitnesses(options, gates), (file, _state, found) => {
    const ids = found.runs.map(({ id }) => id);
    let leftOut: readonly string[] = [];
    for (const event of file.header.run === null ? [] : eventsIn(file))
      if (event.type === 'run.exported') leftOut = event.data.left_out ?? [];
    const picked = found.subject?.origin?.output.run ?? (file.header.run === null ? undefined : ids[0]);
    applyGates(found, gates, {
      ancestry: ancestryOf(file),
      runs: picked === undefined ? ids : [picked],
      leftOut,
    });
  });
}

export async function gateHome(
  home: Home,
  options: VerifyOptions,
  gates: readonly Gate[],
): Promise<Verification> {
  // These two load SQLite, which a bundle's check must do without.
  const [{ verifyHome }, { withStore }] = await Promise.all([
    import('../verify.js'),
    import('../../ledger/store.js'),
  ]);
  const found = await verifyHome(home, withWitnesses(options, gates));
  if (!found.ok) return found;
  await withStore(home, (store) => {
    const ancestry = Ancestry.ofLedger(store, found.hash_linked);
    applyGates(found, gates, { ancestry, runs: found.runs.map(({ id }) => id) });
  });
  return conclude(found);
}
