"""How the time to read, optimize and plan grows with the graph: python -m properties.growth"""

import sys
import time

import numpy as np
import onnx
from onnx import helper, numpy_helper

import armjit

SHAPE = (1, 8, 4, 4)
MOST_GROWTH = 30  # for ten times the layers; quadratic work would take a hundred times as long


def residual_blocks(layers, wide):
    """An ONNX file whose blocks follow each other, or lie side by side before one Concat."""
    rng, nodes, weights, ends = np.random.default_rng(0), [], [], ["x"]
    for i in range(layers // 3):
        x = "x" if wide else ends[-1]
        weights.append(numpy_helper.from_array(rng.random((8, 8, 1, 1), np.float32), f"weights{i}"))
        nodes += [
            helper.make_node("Conv", [x, f"weights{i}"], [f"mixed{i}"]),
            helper.make_node("Relu", [f"mixed{i}"], [f"positive{i}"]),
            helper.make_node("Add", [f"positive{i}", x], [f"sum{i}"]),
        ]
        ends.append(f"sum{i}")
    nodes.append(helper.make_node("Concat", ends[1:] if wide else ends[-1:], ["y"], axis=1))
    x = helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, SHAPE)
    y = helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, None)
    return helper.make_model(helper.make_graph(nodes, "blocks", [x], [y], weights)).SerializeToString()


def timed(function, argument):
    start = time.process_time()
    function(argument)
    return time.process_time() - start


def seconds(layers, wide):
    data = residual_blocks(layers, wide)
    network = armjit.read(data)
    armjit.compile(network)  # so that no kernel is generated while the clock runs
    return {
        "read": timed(armjit.read, data),
        "optimize": timed(armjit.optimize, network),
        "optimize and plan": timed(armjit.compile, network),
    }


def main():
    growths = []
    for wide in (False, True):
        small, large = seconds(500, wide), seconds(5000, wide)
        for stage in small:
            print(f"{'wide' if wide else 'deep'}, {stage}: {small[stage]:.2f} s, {large[stage]:.2f} s")
            growths.append(large[stage] / small[stage])
    return int(max(growths) > MOST_GROWTH)


if __name__ == "__main__":
    sys.exit(main())
