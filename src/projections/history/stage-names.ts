/** `train[64]` and `train[128]` are of the family `train`. */
export function familyOf(stage: string): string {
  return stage.replace(/\[.*/s, '');
}
