/** Quotes the arguments of commands that tritium tells a user to type. */

export function shellWord(word: string): string {
  return /^[\w./+][\w./+-]*$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`;
}

/** Quotes a path, and keeps it from being read as a flag. */
export function shellPath(path: string): string {
  return shellWord(path.startsWith('-') ? `./${path}` : path);
}
