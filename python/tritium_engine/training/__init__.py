"""The student: its backward pass, optimiser, inputs and state."""
