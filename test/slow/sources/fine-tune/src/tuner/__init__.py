"""A small fine-tune, which imports its own modules as late as it can."""
