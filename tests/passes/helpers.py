"""What the tests of the passes share."""

import numpy as np

from armjit.optimizer.passes import Trace, default_passes


def rewritten(network, backends=(), **options):
    """A copy of `network` after the IR passes, and their trace."""
    network, trace = network.copy(), Trace()
    default_passes(**options).run("ir", network, backends, trace)
    network.validate()
    return network, trace


def kinds(network):
    """The type of each computing layer, in order."""
    return [layer.type for layer in network.layers if layer.type not in ("Input", "Constant", "Output")]


def reasons(trace, name):
    return [step.reason for step in trace.declined if step.rewrite == name]


def floats(*shape):
    return np.random.default_rng(0).normal(size=shape).astype(np.float32)
