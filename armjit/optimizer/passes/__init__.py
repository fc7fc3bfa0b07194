"""The optimizer's passes, and what runs and records them. docs/optimizer.md lists them."""

from armjit.optimizer.passes.defaults import default_passes
from armjit.optimizer.passes.manager import PassManager
from armjit.optimizer.passes.trace import Step, Trace

__all__ = ["PassManager", "Step", "Trace", "default_passes"]
