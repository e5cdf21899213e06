/** An environment variable that is empty counts as unset. */
export function variable(name: string, environment: NodeJS.ProcessEnv = process.env): string | undefined {
  return environment[name] === '' ? undefined : environment[name];
}
