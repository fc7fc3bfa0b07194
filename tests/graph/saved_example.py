"""The network in version1.armjit. It has one of everything that the format holds."""

import numpy as np

from armjit.graph import Network
from armjit.layers.activation import Activation
from armjit.tensors import Quantization


def example():
    random = np.random.RandomState(1)  # its stream is frozen
    network, negated, same = Network(), Network(), Network()
    negated.output(negated.elementwise_unary(negated.input("x", None), "Neg"))
    same.output(same.input("x", None), "y")

    x = network.input("bild é", (None, 4, 4, 2))
    q = network.quantize(x, quantization=Quantization(0.02, -3))
    weights = network.constant(
        random.randint(-99, 99, (3, 3, 3, 2)).astype("i1"), Quantization([0.01, 0.02, 0.03], 0, 0)
    )
    y = network.convolution2d(
        q,
        weights,
        np.int32([5, -700, 90]),
        padding=1,
        quantization=Quantization(0.1),
        name="conv",
        backend="CpuRef",
    )
    y.producer.activation = Activation("BoundedReLu", np.inf, -2)
    y = network.reshape(network.dequantize(y), network.input("target", (2,), np.int32))
    network.output(network.if_([network.input("negate", (), bool), y], negated, same), "result")

    total = network.variable("total", np.float16(0.5))
    network.assign(total, network.addition(total, 1))
    network.output(network.select(np.array([True, False]), total, np.float16(7)), "before")
    network.aliases["image"] = "bild é"
    network.declared_shapes["bild é"] = ("batch", 4, 4, None)
    return network


INPUTS = [np.linspace(-2, 2, 32, dtype=np.float32).reshape(1, 4, 4, 2), np.int32([-1, 3]), np.True_]
