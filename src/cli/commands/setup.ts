import type { Command } from 'commander';
import { loadDependencies } from '../../recipes/index.js';
import type { RecipeDependencies } from '../../recipes/recipe.js';
import { printResult, type JsonFlag } from '../shared/io.js';

async function setup(recipes: readonly RecipeDependencies[], flags: JsonFlag): Promise<void> {
  const named = recipes.filter(({ onlyWith }) => onlyWith !== undefined && onlyWith in flags);
  const [result, text] = [{}, [] as string[]];
  for (const recipe of named.length > 0 ? named : recipes.filter(({ onlyWith }) => onlyWith === undefined)) {
    const { fields, lines } = await recipe.install(flags as never);
    Object.assign(result, fields);
    text.push(...lines);
  }
  printResult(flags, result, () => text);
}

export async function examples(): Promise<string[]> {
  return (await loadDependencies()).map(
    ({ onlyWith, purpose }) => `setup${onlyWith === undefined ? '' : ` --${onlyWith}`}  # for ${purpose}`,
  );
}

export async function define(command: Command): Promise<void> {
  const recipes = await loadDependencies();
  command.option('--python <path>', 'the Python to create the environment with, 3.11 or later');
  for (const option of recipes.flatMap(({ setupOptions }) => setupOptions)) command.addOption(option);
  command.action((flags: JsonFlag) => setup(recipes, flags));
}
