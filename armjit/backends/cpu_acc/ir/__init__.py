"""The plain values that CpuAcc's stages hand to each other: buffers, views, terms, dispatches and calls."""
