/** What the answers to all requests share. */
import type { Lineage } from '../audit/lineage.js';
import type { SourceChange } from '../projections/comparing/changes.js';
import type { RecipeView } from '../recipes/recipe.js';
import { Changes } from './changes.js';
import { OutputWatch } from './checks/output-watch.js';
import { CheckQueue } from './checks/queue.js';
import { Verifications } from './checks/verifications.js';
import { Follower } from './reading/follower.js';
import { Histories } from './reading/histories.js';
import { Recent } from './reading/recent.js';
import { Rows } from './reading/rows.js';

export class Context {
  readonly ledger = new Follower();
  readonly changes = new Changes(this.ledger);
  readonly rows = new Rows(this.ledger);
  readonly verifications = new Verifications(this.ledger, this.changes.note);
  readonly outputs = new OutputWatch(this.ledger, this.verifications, this.changes.note);
  readonly histories: Histories;
  /** Apart from the verifications, so that a page never waits for one of those. */
  readonly tracing = new CheckQueue(this.ledger.home);
  readonly lineages = new Recent<Lineage>(300_000);
  readonly movedOn = new Recent<string[]>(5000);
  readonly sourceChanges = new Recent<SourceChange[]>(10_000);

  constructor(readonly views: ReadonlyMap<string | null, RecipeView | undefined>) {
    this.histories = new Histories(this.ledger, views, this.changes.note);
  }

  close(): void {
    this.histories.clear();
    this.outputs.close();
    this.verifications.close();
    this.tracing.close();
    this.ledger.close();
  }
}
