"""CpuAcc: each subgraph as fused native kernels, made for its layers and this CPU. See docs/kernels.md."""

from armjit.backends.cpu_acc.backend import CpuAcc

__all__ = ["CpuAcc"]
