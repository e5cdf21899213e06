/** The list of recipes. No other file outside a recipe's folder names one. */
import { campaign, modelExport } from './campaign/recipe.js';
import { experiment } from './experiment/recipe.js';
import type { Recipe, RecipeDependencies, RecipeView, RulesByRecipe } from './recipe.js';

export const RECIPES: readonly Recipe[] = [campaign, modelExport, experiment];

export function findRecipe(name: string | null): Recipe | undefined {
  return RECIPES.find((recipe) => recipe.name === name);
}

export async function loadRules(): Promise<RulesByRecipe> {
  return new Map(
    await Promise.all(RECIPES.map(async (recipe) => [recipe.name, await recipe.rules()] as const)),
  );
}

export async function loadViews(): Promise<ReadonlyMap<string | null, RecipeView | undefined>> {
  return new Map(
    await Promise.all(RECIPES.map(async (recipe) => [recipe.name, await recipe.view?.()] as const)),
  );
}

/** Those that a plain `tritium setup` installs come first. */
export async function loadDependencies(): Promise<RecipeDependencies[]> {
  const all = await Promise.all(RECIPES.flatMap((recipe) => recipe.dependencies?.() ?? []));
  return all.sort((left, right) => Number(Boolean(left.onlyWith)) - Number(Boolean(right.onlyWith)));
}
