"""The arithmetic of `tritium experiment`: tasks, gym, trainer, merge and evaluators."""
