/** Must match `engines` in package.json. */
const [MIN_MAJOR, MIN_MINOR] = [20, 19];

/** Returns an error message if this version of Node is not supported. */
export function nodeProblem(version) {
  const [major, minor] = version.split('.').map(Number);
  if (major > MIN_MAJOR || (major === MIN_MAJOR && minor >= MIN_MINOR)) return undefined;
  return `${process.execPath} is Node ${version}, which is too old; install Node ${MIN_MAJOR}.${MIN_MINOR} or later (https://nodejs.org/en/download), then install tritium with that`;
}
