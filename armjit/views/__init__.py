"""Pictures and tables of networks, models and profiles. docs/seeing.md shows them.

Each function gives a `View`, which displays itself in Jupyter, prints as text and saves as a file.
"""

from armjit.views.code import kernel
from armjit.views.pages import graph, rewrite, rewrites, save, show
from armjit.views.plots import arena, roofline
from armjit.views.view import View

__all__ = ["View", "arena", "graph", "kernel", "rewrite", "rewrites", "roofline", "save", "show"]
