import type { Command } from 'commander';
import { errorMessage, EXIT_STATUS } from '../../errors.js';
import { Home } from '../../platform/home.js';
import { builtPath } from '../../platform/installation.js';
import { hasUserManager } from '../../platform/systemd.js';
import { temporaryHomeWarning } from '../../platform/temporary-home.js';
import { loadDependencies } from '../../recipes/index.js';
import type { Diagnosis, RecipeDependencies } from '../../recipes/recipe.js';
import { table } from '../../views/format.js';
import { printResult, type JsonFlag } from '../shared/output.js';
import { systemdNotes } from '../systemd-notes.js';

const NATIVE = ['tritium-guard', 'tritium-exec', 'tritium_os.node', 'tritium_engine.node'];

function nativeFinding(): Diagnosis {
  try {
    NATIVE.forEach(builtPath);
    return { name: 'native', state: 'ok', detail: 'the guard and the addons are built' };
  } catch (error) {
    return { name: 'native', state: 'missing', detail: errorMessage(error) };
  }
}

function homeFindings(): Diagnosis[] {
  const detail = temporaryHomeWarning(new Home());
  return detail === undefined ? [] : [{ name: 'home', state: 'note', detail }];
}

async function systemdFindings(): Promise<Diagnosis[]> {
  if (!hasUserManager()) return [];
  const notes = await systemdNotes();
  if (notes.length > 0) return notes.map((detail) => ({ name: 'systemd', state: 'note', detail }));
  return [{ name: 'systemd', state: 'ok', detail: 'stages outlive a logout, and a shutdown waits for them' }];
}

async function doctor(recipes: readonly RecipeDependencies[], flags: JsonFlag): Promise<void> {
  const native = nativeFinding();
  const [systemd, ...ofRecipes] = await Promise.all([
    systemdFindings(),
    ...recipes.map((recipe) => recipe.diagnose(flags as never)),
  ]);
  const checks = [native, ...ofRecipes.flat(), ...homeFindings(), ...systemd];
  const isMissing = ({ state }: Diagnosis): boolean => state === 'missing';
  const ok = !checks.some(isMissing);
  const unready = recipes
    .filter((_, index) => ofRecipes[index]?.some(isMissing))
    .map(({ purpose }) => purpose);
  const verdict =
    !ok && native.state === 'ok' ? ['', `tritium is ready for everything but ${unready.join(' and ')}.`] : [];
  printResult(flags, { ok, checks }, () =>
    [...table(checks.map(({ name, state, detail }) => [name, state, detail])), ...verdict].join('\n'),
  );
  if (!ok) process.exitCode = EXIT_STATUS.unestablished;
}

export const examples = ['doctor'];

export async function define(command: Command): Promise<void> {
  const recipes = await loadDependencies();
  for (const option of recipes.flatMap(({ doctorOptions }) => doctorOptions)) command.addOption(option);
  command.action((flags: JsonFlag) => doctor(recipes, flags));
}
