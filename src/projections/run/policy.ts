/** The ways in which the core treats a recipe's run differently from a user's own plan. */

export interface RunPolicy {
  /** The user wrote the plan, so a message may tell them to edit it. */
  readonly hasPlanFile: boolean;
  /** Outputs may lie outside the run's folder. */
  readonly writesOutsideFolder: boolean;
  /** Checkpoints lie directly in the run's folder, not under `keep`, and stages resume only from those in the ledger. */
  readonly hasLooseCheckpoints: boolean;
  /** A stage may save a checkpoint over its previous one. */
  readonly overwritesCheckpoints: boolean;
  /** Stages can import the Python modules that ship with tritium, such as the Trainer callback. */
  readonly importsStageModules: boolean;
  /** Secrets are masked in what stages report. A recipe's records are evidence, and must stay as they are. */
  readonly masksSpool: boolean;
  /** Curves are also read from stages' event files and logs. A recipe's stages report all of theirs. */
  readonly findsCurves: boolean;
  /** `amend --keep` may carry work over to changed settings or inputs. */
  readonly keepsWorkAcrossChanges: boolean;
  /** The first stage validates the inputs, so correcting what it refused is amended automatically. */
  readonly validatesInFirstStage: boolean;
  /** Stages of one name take about as long as each other. A recipe's may not, as when they score different sets. */
  readonly hasSimilarStages: boolean;
  /** Some inputs may be caches, which `gc` can delete. */
  readonly hasCaches: boolean;
  /** Inputs inside the run's folder are the user's. A recipe made those itself, and they are not copied. */
  readonly storesOwnFolder: boolean;
  /** Stored copies are mounted over the inputs. A recipe's stages check what they read against its digests instead. */
  readonly mountsCopies: boolean;
}

export function policyOf({ recipe }: { readonly recipe: string | null }): RunPolicy {
  const isRecipe = recipe !== null;
  return {
    hasPlanFile: !isRecipe,
    writesOutsideFolder: isRecipe,
    hasLooseCheckpoints: isRecipe,
    overwritesCheckpoints: !isRecipe,
    importsStageModules: !isRecipe,
    masksSpool: !isRecipe,
    findsCurves: !isRecipe,
    keepsWorkAcrossChanges: !isRecipe,
    validatesInFirstStage: isRecipe,
    hasSimilarStages: !isRecipe,
    hasCaches: isRecipe,
    storesOwnFolder: !isRecipe,
    mountsCopies: !isRecipe,
  };
}
