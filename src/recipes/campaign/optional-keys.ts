/** What a config does not use must leave no trace in a plan, a record or a fingerprint. */
export function withoutUndefined<Members extends object>(members: Members): Members {
  return Object.fromEntries(Object.entries(members).filter(([, value]) => value !== undefined)) as Members;
}
