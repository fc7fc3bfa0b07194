"""Models of one ONNX operator, drawn by Hypothesis and held against ONNX Runtime.

`drawing` has what the recipes are written in, `verdict` runs a model, and `differences` knows those that the
manual lists. `python -m properties.onnx_operators` runs them long.
"""

from properties.onnx_operators import (  # noqa: F401
    attention,
    control,
    elementwise,
    fused,
    low_bit,
    movement,
    quantized,
    sums,
    windows,
)
