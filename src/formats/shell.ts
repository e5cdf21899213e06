/** Words of the commands that tritium tells a user to type. */

export function shellWord(word: string): string {
  return /^[\w./+][\w./+-]*$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`;
}

/** A path must not pass for a flag. */
export function shellPath(path: string): string {
  return shellWord(path.startsWith('-') ? `./${path}` : path);
}
