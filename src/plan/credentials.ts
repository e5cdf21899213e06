/** Keeps credentials out of the ledger, which stores a plan's whole text, and out of what is signed from it. */
import { TritiumError } from '../errors.js';
import type { Command, FrozenPlan, Submission } from '../events/frozen-plan.js';
import { findTokens, maskTokens } from '../formats/credentials.js';
import { contains } from '../platform/files/paths.js';
import { PRIVATE_FOLDER } from '../platform/run-folder.js';
import { policyOf } from '../projections/run/policy.js';

/** A shorter secret could appear in the plan by chance. */
export const MIN_SECRET_LENGTH = 12;
export const SECRET_REMEDY =
  'set it in your shell, name that variable in `secrets: [NAME]`, and write "$NAME" in commands';

/** Returns all commands and variables as a launch gets them, after YAML escapes and templates are resolved. */
export function launchText({ stages, services, shell }: FrozenPlan): string {
  const commands = [
    shell,
    ...stages.map(({ check }) => check),
    ...[...stages, ...services].map(({ run }) => run),
  ];
  const variables = [...stages, ...services].flatMap(({ env }) => Object.entries(env));
  const lines = [
    ...commands.map((command) => [command ?? []].flat().join(' ')),
    ...variables.map((entry) => entry.join('=')),
  ];
  return [...new Set(lines)].join('\n');
}

/** Masks tokens in a command, since stored plans may hold them. Each argument is checked with the flag before it. */
export function maskedCommand(command: Command): Command {
  if (typeof command === 'string') return maskTokens(command);
  return command.map((word, index) => {
    const flag = `${command[index - 1] ?? ''} `;
    const masked = maskTokens(flag + word);
    return masked.startsWith(flag) ? masked.slice(flag.length) : maskTokens(word);
  });
}

function positionIn({ source, source_text: text }: Submission, value: string): string {
  const at = text.indexOf(value);
  if (at < 0) return source;
  const lines = text.slice(0, at).split(/\r\n?|\n/);
  return `${source}:${lines.length}:${(lines.at(-1)?.length ?? 0) + 1}`;
}

interface CredentialContext {
  /** The submitter's environment, in which the values of the plan's `secrets` are looked up. */
  readonly variables?: Readonly<Record<string, string | undefined>>;
  /** What the ledger already holds of this run. Refusing a credential in that would only strand the run. */
  readonly stored?: string;
}

/** Throws if the plan holds a credential. The error gives its position, never its value. */
export function refuseCredentials(
  submission: Submission,
  { variables = {}, stored = '' }: CredentialContext = {},
): void {
  const { plan, source, source_text } = submission;
  // Neither a recipe nor a replay has a plan file to correct.
  if (!policyOf(plan).hasPlanFile || contains(PRIVATE_FOLDER, source)) return;
  const text = `${source_text}\n${launchText(plan)}`;
  const declared = (plan.secrets ?? [])
    .map((name) => variables[name] ?? '')
    .filter((value) => value.length >= MIN_SECRET_LENGTH && text.includes(value));
  const tokens = findTokens(text).map(({ start, end }) => text.slice(start, end));
  const found = [...tokens, ...declared].find((value) => !stored.includes(value));
  if (found === undefined) return;
  throw new TritiumError(
    'input',
    `${positionIn(submission, found)}: this looks like a token or password, and a plan is stored and signed with its comments; remove it, ${SECRET_REMEDY}`,
  );
}
