"""Random numbers."""

import numpy as np

from armjit.layers.operation import Element, Infos, Operation, require, require_choice
from armjit.system.locks import uninterrupted
from armjit.system.randomness import new_seed
from armjit.tensors import Array, DataType, Dims, Shape


class Noise(Operation):
    """New floats of shape `target` in each run: standard Normal ones, or Uniform ones from 0 to 1."""

    arity = (0, 0)
    repeatable = False
    symbolic_parameters = ("target",)
    target: tuple[int, ...] = ()
    distribution: str = "Normal"

    def elements(self, inputs: Infos) -> list[Element]:
        return [(DataType.Float32, None)]

    def check(self, inputs: Infos, outputs: Infos) -> None:
        require_choice("distribution", self.distribution, ("Normal", "Uniform"))
        require(outputs[0].data_type.is_float, f"its output must be float, not {outputs[0].data_type}")

    def shape(self, *inputs: Dims) -> Shape:
        return self.target

    def evaluate(self, *inputs: Array) -> Array:
        with uninterrupted():  # NumPy imports its generators on first use
            generator = np.random.default_rng(abs(new_seed()))
        draw = generator.standard_normal if self.distribution == "Normal" else generator.random
        return np.asarray(draw(self.target, np.float32))
