"""The torch engine: implements the Engine interface of engine/engine.ts on a GPU or the CPU."""
