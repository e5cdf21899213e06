"""The torch engine: the arithmetic behind src/recipes/campaign/engine/engine.ts, on a GPU or the processor."""
