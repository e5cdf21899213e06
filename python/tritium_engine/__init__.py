"""The torch engine: the arithmetic behind src/campaign/engine/engine.ts, on a GPU or the processor."""
