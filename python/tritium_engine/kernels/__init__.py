"""Each kernel twice: in plain PyTorch, which the processor runs, and fused in Triton for a GPU."""
