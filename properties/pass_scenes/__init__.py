"""Small random networks that meet the preconditions of a pass, or miss just one.

Each module that is imported here has the scenes for the optimizer's module of the same name.
"""

from properties.pass_scenes import (  # noqa: F401 - they register their scenes
    annotations,
    attention,
    constants,
    functions,
    groups,
    images,
    movement,
    norms,
    precision,
    projections,
    quantized,
    redundancy,
    scatters,
    weights,
    windows,
)
from properties.pass_scenes.stage import SCENES

__all__ = ["SCENES"]
