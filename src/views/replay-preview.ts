/** What an auditor reads before a bundle's commands run on their machine. */
import type { RecordedRun, Reexecution } from '../audit/replay/reexecution.js';
import type { Command } from '../events/frozen-plan.js';
import type { FileDigest } from '../events/values.js';
import { shellWord } from '../formats/shell.js';
import { displayPath } from '../platform/files/names.js';
import { namesText } from '../projections/history/enforcement.js';
import { joinLines, printable } from './format.js';

interface Part {
  readonly recorded: RecordedRun;
  readonly work: Reexecution;
}

export interface Preview extends Pick<RecordedRun, 'run'> {
  /** The run's own work, after any of its ancestors' that makes what it reads. */
  readonly parts: readonly Part[];
  /** The secret and junk files that the replay does without. */
  readonly absent: readonly FileDigest[];
  /** The auditor's folders that the commands can read. */
  readonly shown: readonly string[];
  readonly isPinned: boolean;
}

/** Every line is marked as the operator's, so that none can pass for tritium's own. */
function commandLines(heading: string, command: Command, env: Readonly<Record<string, string>>): string[] {
  const text = typeof command === 'string' ? command.trimEnd() : command.map(shellWord).join(' ');
  const settings = Object.entries(env).map(([name, value]) => `${name}=${shellWord(value)}`);
  return [
    `${heading}:`,
    ...[...settings, text].flatMap((each) => each.split('\n')).map((line) => `  | ${line}`),
  ];
}

function workLines({ recorded: { plan }, work: { what, stage, remakesOutputs } }: Part): string[] {
  const shell = Array.isArray(plan.shell) ? commandLines('its shell', plan.shell, {}) : [];
  if (!remakesOutputs) return [`${what}: your own tritium's ${String(plan.recipe)} worker`, ...shell];
  return [
    ...commandLines(what, stage.run, stage.env),
    ...(stage.check === null ? [] : commandLines('its check', stage.check, {})),
    ...plan.services
      .filter(({ name }) => stage.uses.includes(name))
      .flatMap(({ name, run, env }) => commandLines(`its service ${name}`, run, env)),
    ...shell,
  ];
}

export function replayPreview({ run, parts, absent, shown, isPinned }: Preview): string {
  const text = joinLines([
    `The bundle is intact${isPinned ? ', and signed by the key that you gave' : ', but with no --key anyone may have made it'}. A replay of run ${run.name} (${run.id}) runs:`,
    ...parts.flatMap(workLines),
    absent.length > 0 && `The replay does without ${namesText(absent.map(({ path }) => displayPath(path)))}.`,
    `These commands get no network and none of your secrets, write only in a scratch folder, and can read ${shown.join(', ')}.`,
    'To read their code before you run it, use `tritium audit unpack`.',
  ]);
  // Invisible and direction-changing characters could make a command read as another.
  return printable(text).replace(/\p{Cf}/gu, '?');
}
