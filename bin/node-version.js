/** As `engines` in package.json has it. */
const [LEAST_MAJOR, LEAST_MINOR] = [20, 19];

/** Why this version of Node will not do, or undefined if it will. */
export function nodeProblem(version) {
  const [major, minor] = version.split('.').map(Number);
  if (major > LEAST_MAJOR || (major === LEAST_MAJOR && minor >= LEAST_MINOR)) return undefined;
  return `${process.execPath} is Node ${version}, which is too old; install Node ${LEAST_MAJOR}.${LEAST_MINOR} or later (https://nodejs.org/en/download), then install tritium with that`;
}
