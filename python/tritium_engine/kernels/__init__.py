"""Every kernel has two versions: plain PyTorch for the CPU, and fused Triton for a GPU."""
