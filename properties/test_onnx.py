"""Small random .onnx models give what ONNX Runtime gives, with static and with symbolic shapes."""

import math

import numpy as np
from hypothesis import assume, given
from hypothesis import strategies as st

from tests.onnx.models import Case, check, floats, integers, run, run_peer

pick = st.sampled_from
flags = st.integers(0, 1)
modes = pick(["static", "symbolic"])
opsets = st.integers(7, 22)


def vectors(low, high, length):
    return st.lists(st.integers(low, high), min_size=length, max_size=length)


def shapes(least=1, most=4):
    return st.lists(st.integers(1, 4), min_size=least, max_size=most)


def node(operator, inputs, outputs="y", **attributes):
    listed = ", ".join(f"{name}={value!r}".replace("'", '"') for name, value in attributes.items())
    return f"{outputs} = {operator}{f'<{listed}>' if listed else ''}({inputs})\n"


@st.composite
def windows(draw, dilated=True):
    """Attributes, and spatial extents that they fit."""
    count = draw(st.integers(1, 3))
    kernel = draw(vectors(1, 3, count))
    attributes = {"kernel_shape": kernel, "strides": [draw(st.integers(1, k)) for k in kernel]}
    if draw(flags):
        attributes["auto_pad"] = draw(pick(["VALID", "SAME_UPPER", "SAME_LOWER"]))
    else:
        attributes["pads"] = [draw(st.integers(0, k - 1)) for k in kernel * 2]
        if dilated:
            attributes["dilations"] = draw(vectors(1, 2, count))
    return attributes, draw(vectors(5, 7, count))


@given(windows(), vectors(1, 2, 3), pick(["Conv", "ConvTranspose", "ConvInteger"]), modes)
def test_convolutions(window, counts, operator, mode):
    (attributes, sizes), (groups, depth, filters) = window, counts
    channels = (groups * depth, filters) if operator == "ConvTranspose" else (groups * filters, depth)
    x, w = (2, groups * depth, *sizes), (*channels, *attributes["kernel_shape"])
    assume(operator != "ConvTranspose" or len(sizes) < 3 or "pads" in attributes)
    if operator == "ConvInteger":
        x, constants = integers(np.uint8, *x), {"w": integers(np.uint8, *w), "b": np.uint8(77)}
    else:
        x, constants = floats(*x), {"w": floats(*w), "b": floats(groups * filters)}
    check(Case(node(operator, "x, w, b", group=groups, **attributes), {"x": x}, constants), mode)


@given(windows(), flags, flags, modes)
def test_max_pooling_and_its_indices(window, ceiling, order, mode):
    attributes, sizes = window
    attributes |= {"storage_order": order, "ceil_mode": ceiling if "pads" in attributes else 0}
    case = Case(
        node("MaxPool", "x", "y, i", **attributes), {"x": floats(2, 2, *sizes)}, opset=22, outputs="y i"
    )
    check(case, mode)


@given(windows(dilated=False), flags, flags, modes)
def test_average_pooling(window, ceiling, counted, mode):
    attributes, sizes = window
    attributes |= {"count_include_pad": counted, "ceil_mode": ceiling if "pads" in attributes else 0}
    check(Case(node("AveragePool", "x", **attributes), {"x": floats(1, 2, *sizes)}, opset=22), mode)


@given(
    pick(["nearest", "linear", "cubic"]),
    pick(["half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel"]),
    pick(["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]),
    st.lists(pick([0.5, 0.75, 1.25, 2.0, 4.0]), min_size=2, max_size=2),
    flags,
    modes,
)
def test_resizing(method, coordinates, rounding, scales, by_size, mode):
    attributes = {"mode": method, "coordinate_transformation_mode": coordinates, "nearest_mode": rounding}
    target = [1, 2, int(4 * scales[0]), int(8 * scales[1])] if by_size else [1.0, 1.0, *scales]
    nodes = node("Resize", 'x, "", "", t' if by_size else 'x, "", t', **attributes)
    check(Case(nodes, {"x": floats(1, 2, 4, 8)}, {"t": target}), mode)


@given(
    pick(["nearest", "linear", "cubic"]), pick(["zeros", "border", "reflection"]), flags, st.integers(0, 99)
)
def test_grid_sampling(method, padding, corners, seed):
    nodes = node("GridSample", "x, grid", mode=method, padding_mode=padding, align_corners=corners)
    check(Case(nodes, {"x": floats(2, 2, 3, 5), "grid": floats(2, 4, 3, 2, seed=seed)}))


@given(st.data(), modes)
def test_einsum(data, mode):
    extents = dict(zip("abcd", data.draw(vectors(2, 3, 4)), strict=True))
    terms = data.draw(st.lists(st.text("abcd", min_size=1, max_size=3), min_size=1, max_size=3))
    labels = data.draw(st.permutations(sorted(set("".join(terms)))))
    result = data.draw(pick(["", *("->" + "".join(labels[:n]) for n in range(len(labels) + 1))]))
    feeds = {f"x{i}": floats(*map(extents.get, term), seed=i) for i, term in enumerate(terms)}
    check(Case(node("Einsum", ", ".join(feeds), equation=",".join(terms) + result), feeds), mode)


@given(st.data(), shapes(), modes)
def test_gathering_and_scattering_elements(data, shape, mode):
    axis = data.draw(st.integers(-len(shape), len(shape) - 1))
    part = [data.draw(st.integers(1, n)) for n in shape]
    indices = integers(np.int64, *part, low=-shape[axis], high=shape[axis] - 1)
    reduction = data.draw(pick(["add", "mul", "max", "min"]))
    nodes = node("GatherElements", "x, i", axis=axis)
    nodes += node("ScatterElements", "x, i, y", "z", axis=axis, reduction=reduction)
    check(Case(nodes, {"x": floats(*shape), "i": indices}, outputs="y z"), mode)


@given(st.data(), shapes(), pick([np.int32, np.int64, np.float32]), vectors(0, 1, 4))
def test_searching_and_counting_with_ties(data, shape, dtype, choices):
    axis = data.draw(st.integers(-len(shape), len(shape) - 1))
    nodes = node("TopK", "x, k", "top, where", axis=axis, largest=choices[0])
    nodes += node("CumSum", "x, axis", "sums", exclusive=choices[1], reverse=choices[2])
    nodes += node("NonZero", "x", "places")
    nodes += node("Unique", "floats", "values, first, inverse, counts", sorted=choices[3])
    x = integers(np.int64, *shape, low=-2, high=2)
    constants = {"k": [data.draw(st.integers(1, shape[axis]))], "axis": axis}
    feeds = {"x": x.astype(dtype), "floats": x.astype(np.float32)}
    check(Case(nodes, feeds, constants, outputs="top where sums places values first inverse counts"))


@given(shapes(2), st.data(), pick([np.int8, np.uint8, np.int16]), flags, modes)
def test_quantizing(shape, data, dtype, constant, mode):
    axis = data.draw(st.integers(-len(shape), len(shape) - 1))
    count = data.draw(pick([(), (shape[axis],)]))
    scaling = {"s": np.asarray(np.abs(floats(*count)) / 50), "z": integers(dtype, *count)}
    nodes = node("QuantizeLinear", "x, s, z", "q", axis=axis) + node("DequantizeLinear", "q, s, z", axis=axis)
    feeds = {"x": floats(*shape)} | ({} if constant else scaling)
    check(Case(nodes + node("Transpose", "q", "t"), feeds, scaling if constant else {}, outputs="y t"), mode)


class Chain:
    """Draws nodes that each take the one before, in the form that the opset asks for."""

    def __init__(self, draw, opset, shape):
        self.draw, self.opset, self.shape = draw, opset, shape
        self.nodes, self.constants, self.last = "", {}, "x"

    def add(self, operator, *others, inputs_since=math.inf, **attributes):
        """From the opset `inputs_since` on, the attributes that are lists are inputs."""
        others = list(others)
        if self.opset >= inputs_since:
            others += [
                attributes.pop(key) for key, value in list(attributes.items()) if isinstance(value, list)
            ]
        names = [f"c{len(self.constants) + i}" for i in range(len(others))]
        self.constants.update(zip(names, others, strict=True))
        self.nodes += node(operator, ", ".join([self.last, *names]), self.last + "t", **attributes)
        self.last += "t"

    def axis(self):
        return self.draw(st.integers(-len(self.shape) if self.opset >= 11 else 0, len(self.shape) - 1))

    def activate(self):
        self.add(
            self.draw(pick(["Relu", "Tanh", "Sigmoid", "Elu", "Selu", "Softsign", "HardSigmoid", "Neg"]))
        )

    def broadcast(self):
        other = [self.draw(pick([1, n])) for n in self.shape[self.axis() :]]
        self.add(self.draw(pick(["Add", "Sub", "Mul", "PRelu"])), floats(*other))

    def softmax(self):
        self.add(self.draw(pick(["Softmax", "LogSoftmax"])), axis=self.axis())

    def reduce(self):
        kind, axis = self.draw(pick(["Sum", "Mean", "Max", "L1", "L2", "LogSumExp"])), self.axis()
        keep = self.draw(flags) if len(self.shape) > 1 else 1
        self.add(f"Reduce{kind}", inputs_since=13 if kind == "Sum" else 18, axes=[axis], keepdims=keep)
        self.shape[axis] = 1
        if not keep:
            del self.shape[axis]

    def transpose(self):
        order = self.draw(st.permutations(range(len(self.shape))))
        self.add("Transpose", perm=list(order))
        self.shape = [self.shape[axis] for axis in order]

    def flatten(self):
        self.add("Flatten", axis=(axis := self.axis()))
        self.shape = [math.prod(self.shape[:axis]), math.prod(self.shape[axis:])]

    def slice(self):
        start = self.draw(st.integers(-self.shape[axis := self.axis()], self.shape[axis] - 1))
        self.add("Slice", inputs_since=10, starts=[start], ends=[2**40], axes=[axis])
        self.shape[axis] -= start % self.shape[axis]

    def pad(self):
        pads = self.draw(vectors(0, 2, 2 * len(self.shape)))
        self.add("Pad", inputs_since=11, pads=pads, mode=self.draw(pick(["constant", "edge"])))
        self.shape = [n + pads[i] + pads[i + len(self.shape)] for i, n in enumerate(self.shape)]

    def multiply(self):
        self.add("MatMul", floats(self.shape[-1], 3))
        self.shape[-1] = 3

    steps = (activate, broadcast, softmax, reduce, transpose, flatten, slice, pad, multiply)


@given(st.data(), opsets, shapes(), pick(["static", "symbolic", "missing"]))
def test_chains_of_operators_in_any_opset(data, opset, shape, mode):
    chain = Chain(data.draw, opset, list(shape))
    for step in data.draw(st.lists(pick(Chain.steps), min_size=2, max_size=6)):
        step(chain)
    check(Case(chain.nodes, {"x": floats(*shape)}, chain.constants, opset, chain.last), mode)


@given(st.data(), opsets, shapes(), pick([["CpuRef"], ["CpuAcc", "CpuRef"]]))
def test_a_float16_chain_is_the_float32_one_rounded_once(data, opset, shape, backends):
    chain = Chain(data.draw, opset, list(shape))
    for step in data.draw(st.lists(pick(Chain.steps), min_size=2, max_size=6)):
        step(chain)

    def case(dtype):
        def typed(x):
            return x.astype(np.float16).astype(dtype) if isinstance(x, np.ndarray) else x

        constants = {name: typed(x) for name, x in chain.constants.items()}
        return Case(chain.nodes, {"x": typed(floats(*shape))}, constants, opset, chain.last)

    half, single = case(np.float16), case(np.float32)
    (wanted,), (result,) = run_peer(single.data(), single.feeds), run(half.data(), half.feeds, backends)
    assert result.dtype == np.float16
    np.testing.assert_allclose(result, wanted, rtol=2**-11, atol=2e-5 * np.abs(wanted).max(initial=1))


@given(vectors(2, 6, 2), st.integers(0, 1), st.none() | st.integers(2, 8), flags, flags)
def test_fourier_transforms(sizes, axis, length, inverse, onesided):
    if inverse and onesided:
        length = None  # ONNX Runtime departs from the reference where it pads or cuts a half spectrum
    x = floats(*sizes, 1 if onesided and not inverse else 2)
    nodes = node("DFT", "x, n, axis" if length else 'x, "", axis', inverse=inverse, onesided=onesided)
    check(Case(nodes, {"x": x}, {"n": length or 0, "axis": axis}))


@given(st.integers(0, 99), st.integers(0, 2), pick(["avg", "max"]), pick(["half_pixel", "output_half_pixel"]))
def test_roi_align(seed, samples, function, coordinates):
    corners = np.sort(floats(3, 2, 2, seed=seed) * 4 + 4, 1).reshape(3, 4)
    attributes = {"sampling_ratio": samples, "mode": function, "coordinate_transformation_mode": coordinates}
    nodes = node("RoiAlign", "x, boxes, i", output_height=2, spatial_scale=0.5, **attributes)
    check(Case(nodes, {"x": floats(2, 2, 4, 5), "boxes": corners}, {"i": [1, 0, 1]}))


@given(st.integers(0, 99), flags, st.integers(0, 9), pick([0.0, 0.1, 0.5]))
def test_non_max_suppression(seed, centred, most, overlap):
    feeds = {"x": np.abs(floats(2, 9, 4, seed=seed)), "scores": floats(2, 2, 9, seed=seed)}
    nodes = node("NonMaxSuppression", "x, scores, most, overlap", center_point_box=centred)
    check(Case(nodes, feeds, {"most": [most], "overlap": [overlap]}))


@given(st.integers(-9, 9), st.integers(-9, 9), pick([-3, -1, 1, 2]), st.integers(1, 4), st.integers(-2, 1))
def test_ranges_and_one_hot_codes(start, limit, delta, depth, axis):
    nodes = node("Range", "start, limit, delta", "r") + node("OneHot", "r, depth, values", axis=axis)
    feeds = {"start": np.array(start), "limit": np.array(limit), "delta": np.array(delta)}
    check(Case(nodes, feeds, {"depth": depth, "values": [-1.0, 2.0]}, outputs="r y"))
