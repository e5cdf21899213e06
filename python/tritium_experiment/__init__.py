"""The Python side of `tritium experiment`: tasks, gym, trainer, merge and evaluators."""
