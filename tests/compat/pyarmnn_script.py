"""A script for either PyArmNN: `python pyarmnn_script.py MODULE RESULTS [MODEL]`.

The real one runs under the system's Python, so this needs only NumPy.
"""

import importlib
import itertools
import json
import sys

import numpy as np


def info(ann, shape, data_type="Float32", *quantization):
    return ann.TensorInfo(ann.TensorShape(tuple(shape)), getattr(ann, f"DataType_{data_type}"), *quantization)


def random_array(random, ann, tensor_info):
    shape = tuple(tensor_info.GetShape())
    if tensor_info.GetDataType() == ann.DataType_Float32:
        return random.standard_normal(shape).astype(np.float32)
    if tensor_info.GetDataType() == ann.DataType_QAsymmU8:
        return random.randint(0, 256, shape).astype(np.uint8)
    return random.randint(0, 2, shape).astype(
        {ann.DataType_QSymmS16: np.int16}.get(tensor_info.GetDataType(), np.int32)
    )


def load(ann, network, backends=("CpuAcc", "CpuRef")):
    runtime = ann.IRuntime(ann.CreationOptions())
    preferred = [ann.BackendId(name) for name in backends]
    optimized, _ = ann.Optimize(network, preferred, runtime.GetDeviceSpec(), ann.OptimizerOptions())
    return runtime, runtime.LoadNetwork(optimized)[0]


def run(ann, network, inputs, arrays, outputs):
    runtime, id = load(ann, network)
    tensors = ann.make_output_tensors(outputs)
    runtime.EnqueueWorkload(id, ann.make_input_tensors(inputs, arrays), tensors)
    return [array.astype(float).tolist() for array in ann.workload_tensors_to_ndarray(tensors)]


def layers(ann):
    """Each case: its method's name, the arguments, and the inputs' and outputs' shapes or infos."""
    random = np.random.RandomState(0)

    def d(kind, *arguments, **members):
        descriptor = getattr(ann, kind if kind.endswith("Params") else f"{kind}Descriptor")(*arguments)
        for name, value in members.items():
            setattr(descriptor, f"m_{name}", value)
        return descriptor

    def w(*shape):
        return ann.ConstTensor(info(ann, shape), random.uniform(0.1, 1, shape).astype(np.float32))

    def u8(shape, scale, offset):
        return info(ann, shape, "QAsymmU8", scale, offset)

    x, nhwc = (1, 4, 4, 6), ann.DataLayout_NHWC
    window = {"PadLeft": 1, "PadBottom": 2, "StrideX": 2, "StrideY": 1}
    for function in range(10):
        yield "Activation", [d("Activation", Function=function, A=0.7, B=0.2)], [x], [x]
    for function in range(5):
        yield "ElementwiseUnary", [d("ElementwiseUnary", Operation=function)], [x], [x]
    for kind in ("Addition", "Subtraction", "Multiplication", "Division", "Maximum", "Minimum", "Prelu"):
        yield kind, [], [x, (1, 1, 1, 6)], [x]
    yield "Floor", [], [x], [x]
    yield "Quantize", [], [x], [u8(x, 0.03, 100)]
    yield "Dequantize", [], [u8(x, 0.03, 100)], [x]
    yield "ArgMinMax", [d("ArgMinMax", Function=1)], [(5,)], [info(ann, (1,), "Signed32")]
    yield "BatchNormalization", [d("BatchNormalization"), w(4), w(4), w(4), w(4)], [x], [x]
    yield "InstanceNormalization", [d("InstanceNormalization", Gamma=2.0, DataLayout=nhwc)], [x], [x]
    yield "L2Normalization", [d("L2Normalization")], [x], [x]
    for channel in (0, 1):
        numbers = {"NormSize": 3, "Alpha": 0.5, "Beta": 0.75, "K": 2.0}
        yield "Normalization", [d("Normalization", NormChannelType=channel, **numbers)], [x], [x]
    yield "Normalization", [d("Normalization")], [x], [x]
    yield (
        "Convolution2d",
        [d("Convolution2d", BiasEnabled=True, **window), w(3, 4, 3, 2), w(3)],
        [x],
        [(1, 3, 4, 3)],
    )
    yield "Convolution2d", [d("Convolution2d", DataLayout=nhwc, **window), w(3, 3, 2, 6)], [x], [(1, 4, 2, 3)]
    yield (
        "DepthwiseConvolution2d",
        [d("DepthwiseConvolution2d", **window), w(2, 4, 3, 2)],
        [x],
        [(1, 8, 4, 3)],
    )
    depthwise = d("DepthwiseConvolution2d", DataLayout=nhwc, StrideX=1, StrideY=1)
    yield "DepthwiseConvolution2d", [depthwise, w(1, 3, 3, 3)], [(1, 4, 4, 3)], [(1, 2, 2, 3)]
    yield (
        "TransposeConvolution2d",
        [d("TransposeConvolution2d", **window), w(2, 4, 3, 3)],
        [x],
        [(1, 2, 4, 12)],
    )
    connected = d("FullyConnected", BiasEnabled=True, TransposeWeightMatrix=True)
    yield "FullyConnected", [connected, w(5, 96), w(5)], [x], [(1, 5)]
    for function in range(3):
        for method in range(2):
            members = {"PoolType": function, "PoolWidth": 2, "PoolHeight": 3, "PaddingMethod": method}
            yield "Pooling2d", [d("Pooling2d", **members, **window)], [x], [(1, 4, 4, 3)]
    yield "Pooling2d", [d("Pooling2d", PoolType=1, PoolWidth=6, PoolHeight=4)], [x], [(1, 4, 1, 1)]
    for method in range(2):
        for flag in ({}, {"AlignCorners": True}, {"HalfPixelCenters": True}):
            yield (
                "Resize",
                [d("Resize", Method=method, TargetHeight=6, TargetWidth=4, **flag)],
                [x],
                [(1, 4, 6, 4)],
            )
    yield "Softmax", [d("Softmax", Beta=2.0, Axis=1)], [x], [x]
    yield "LogSoftmax", [d("Softmax")], [x], [x]
    yield "Mean", [d("Mean", [1, 2], True)], [x], [(1, 1, 1, 6)]
    yield "Mean", [d("Mean")], [x], [(1,)]
    yield "Pad", [d("Pad", [(1, 0), (0, 2)], 1.5)], [(2, 2)], [(3, 4)]
    yield "Pad", [d("Pad", [(1, 0), (0, 2)], 0.0)], [u8((2, 2), 0.5, 0)], [u8((3, 4), 0.5, 0)]
    yield "Permute", [d("Permute", ann.PermutationVector((0, 2, 3, 1)))], [x], [(1, 6, 4, 4)]
    yield "Reshape", [d("Reshape", ann.TensorShape((8, 12)))], [x], [(8, 12)]
    yield "Slice", [d("Slice", [0, 1, 2, 3], [1, 2, 2, 2])], [x], [(1, 2, 2, 2)]
    yield "StridedSlice", [d("StridedSlice", [1, 5], [2, 0], [1, -2], EndMask=1)], [(3, 6)], [(2, 3)]
    yield "SpaceToDepth", [d("SpaceToDepth", BlockSize=2)], [x], [(1, 2, 2, 24)]
    yield "DepthToSpace", [d("DepthToSpace", BlockSize=2)], [(1, 2, 3, 8)], [(1, 4, 6, 2)]
    yield "SpaceToBatchNd", [d("SpaceToBatchNd", [2, 3], [(1, 1), (0, 0)])], [x], [(6, 4, 3, 2)]
    yield (
        "BatchToSpaceNd",
        [d("BatchToSpaceNd", BlockShape=[2, 3], Crops=[(1, 1), (0, 0)])],
        [(6, 4, 3, 2)],
        [x],
    )
    yield "Stack", [d("Stack", 1, 2, ann.TensorShape((2, 3)))], [(2, 3), (2, 3)], [(2, 2, 3)]
    yield "Gather", [d("Gather")], [(3, 2), info(ann, (4,), "Signed32")], [(4, 2)]
    yield "Fill", [d("Fill", 2.5)], [info(ann, (2,), "Signed32")], [(2, 3)]
    shapes = [(2, 3), (2, 1)]
    yield (
        "Concat",
        [ann.CreateDescriptorForConcatenation(list(map(ann.TensorShape, shapes)), 1)],
        shapes,
        [(2, 4)],
    )
    for starts in ((0, 2), (2, 0)):
        views = d("Splitter", 2, 2)
        for view, start in enumerate(starts):
            views.SetViewOriginCoord(view, 1, start)
            views.SetViewSize(view, 0, 3)
            views.SetViewSize(view, 1, 2)
        yield "Splitter", [views], [(3, 4)], [(3, 2), (3, 2)]
    gates = ("Input", "Forget", "Cell", "Output")
    members = {f"{a}To{b}Weights": w(4, n) for a, n in (("Input", 5), ("Recurrent", 3)) for b in gates}
    members |= {name: w(4) for name in ("InputGateBias", "ForgetGateBias", "CellBias", "OutputGateBias")}
    members |= {f"CellTo{gate}Weights": w(4) for gate in gates if gate != "Cell"}
    members |= {"ProjectionWeights": w(3, 4), "ProjectionBias": w(3)}
    cell = d("Lstm", ActivationFunc=4, CifgEnabled=False, PeepholeEnabled=True, ProjectionEnabled=True)
    yield (
        "Lstm",
        [cell, d("LstmInputParams", **members)],
        [(2, 5), (2, 3), (2, 4)],
        [(2, 16), (2, 3), (2, 4), (2, 3)],
    )


def single_layer(ann, kind, arguments, inputs, outputs):
    """The network, and its inputs' and outputs' bindings."""
    network = ann.INetwork()
    layer = getattr(network, f"Add{kind}Layer")(*arguments, name="it")
    ends = [[info(ann, end) if isinstance(end, tuple) else end for end in side] for side in (inputs, outputs)]
    for slot, tensor_info in enumerate(ends[0]):
        source = network.AddInputLayer(10 - slot).GetOutputSlot(0)
        source.Connect(layer.GetInputSlot(slot))
        source.SetTensorInfo(tensor_info)
    for slot, tensor_info in enumerate(ends[1]):
        layer.GetOutputSlot(slot).Connect(network.AddOutputLayer(10 - slot).GetInputSlot(0))
        layer.GetOutputSlot(slot).SetTensorInfo(tensor_info)
    return network, *([(10 - slot, end) for slot, end in enumerate(side)] for side in ends)


def layer_results(ann):
    results, random = {}, np.random.RandomState(1)
    for i, (kind, *rest) in enumerate(layers(ann)):
        network, inputs, outputs = single_layer(ann, kind, *rest)
        arrays = [random_array(random, ann, tensor_info) for _, tensor_info in inputs]
        # An LSTM's first output is scratch memory.
        results[f"{i} {kind}"] = run(ann, network, inputs, arrays, outputs)[kind == "Lstm" :]
    return results


def model_results(ann, path):
    parser = ann.ITfLiteParser()
    network = parser.CreateNetworkFromBinaryFile(path)
    names = parser.GetSubgraphInputTensorNames(0), parser.GetSubgraphOutputTensorNames(0)
    inputs = [parser.GetNetworkInputBindingInfo(0, name) for name in names[0]]
    outputs = [parser.GetNetworkOutputBindingInfo(0, name) for name in names[1]]
    arrays = [random_array(np.random.RandomState(2), ann, tensor_info) for _, tensor_info in inputs]
    texts = [f"{tensor_info} {tensor_info.GetShape()}" for _, tensor_info in (*inputs, *outputs)]
    return {"texts": [*map(str, names), *texts], "outputs": run(ann, network, inputs, arrays, outputs)}


def slice_bounds(ann):
    masks, shape = ("BeginMask", "EndMask", "ShrinkAxisMask", "NewAxisMask"), ann.TensorShape((2, 5))
    for mask, stride, at in itertools.product(masks, (1, -2), range(-7, 8)):
        d = ann.StridedSliceDescriptor([0, at], [2, at], [1, stride])
        setattr(d, f"m_{mask}", 2)
        start = d.GetStartForAxis(shape, 1)
        yield [start, d.GetStopForAxis(shape, 1, start)]


def surface(ann):
    """The constants, each class's methods, the descriptors' numbers, and what quantizing gives."""
    public = {name: getattr(ann, name) for name in dir(ann) if not name.startswith("_")}
    classes = {name: kind for name, kind in public.items() if isinstance(kind, type)}
    descriptors = {name: kind() for name, kind in classes.items() if name.endswith("Descriptor")}
    members = {
        f"{name}.{m}": getattr(d, m) for name, d in descriptors.items() for m in dir(d) if m[:2] == "m_"
    }
    return {
        "methods": [f"{name}.{m}" for name, kind in classes.items() for m in dir(kind) if m[0].isupper()],
        "numbers": {
            k: float(np.float32(v)) for k, v in (public | members).items() if isinstance(v, int | float)
        },
        "bounds": list(slice_bounds(ann)),
        "quantized": [ann.quantize(x / 4, 0.5, 3, "int8") for x in (*range(-9, 9), 999, -999)],
        "dequantized": [ann.dequantize(q, 0.1, 3, "uint8") for q in (0, 7, 255)],
    }


if __name__ == "__main__":
    module = importlib.import_module(sys.argv[1])
    found = model_results(module, sys.argv[3]) if sys.argv[3:] else layer_results(module) | surface(module)
    with open(sys.argv[2], "w") as file:
        json.dump(found, file)
