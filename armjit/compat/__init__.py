"""Other engines' interfaces, over armjit."""

from armjit.compat._installing import install

__all__ = ["install"]
