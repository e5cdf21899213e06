/** The layout of the cache that all Hugging Face libraries share. */

const SNAPSHOT = /(?:^|\/)models--(?:([\w.-]+?)--)?([\w.-]+)\/snapshots\/([0-9a-f]{40}|[0-9a-f]{64})(?:\/|$)/;

/** Returns the model and commit of a path at or under a snapshot. Early models, such as `gpt2`, have no owner. */
export function hubSnapshotOf(path: string): { name: string; commit: string } | undefined {
  const [, owner, name = '', commit] = SNAPSHOT.exec(path) ?? [];
  return commit === undefined ? undefined : { name: owner === undefined ? name : `${owner}/${name}`, commit };
}
