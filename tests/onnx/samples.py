"""Small, varied models that ONNX Runtime runs too. They also seed the fuzzing."""

import numpy as np

from tests.onnx.models import Case, floats, integers

u8, i8 = np.uint8, np.int8
X = {"x": floats(2, 3, 4)}
IMAGE = {"x": floats(1, 4, 5, 6)}
BYTES = {"x": integers(u8, 1, 4, 5, 6)}
ROWS = {"x": floats(2, 5, 8)}
NORM = {"g": floats(8), "b": floats(8, seed=1)}
STATISTICS = {"g": floats(4), "b": floats(4, seed=1), "m": floats(4, seed=2), "v": floats(4, seed=3) ** 2}
SCALES = {"xs": 0.05, "xz": u8(120), "ys": 0.2, "yz": u8(100)}
# Seven bits, since ONNX Runtime's own products saturate on some processors.
KERNEL, MATRIX = integers(i8, 6, 4, 3, 3, low=-63, high=63), integers(i8, 8, 6, low=-63, high=63)
PER_CHANNEL = {"ws": np.linspace(0.001, 0.004, 6, dtype=np.float32), "wz": np.zeros(6, i8)}
LENGTHS = np.int32([5, 3])


def _recurrent(gates, directions=1):
    shapes = {"w": (directions, gates * 3, 4), "r": (directions, gates * 3, 3), "b": (directions, gates * 6)}
    return {name: floats(*shape) for name, shape in shapes.items()}


BY_OPSET = {
    "softmax of all trailing axes": Case("y = Softmax(x)", X, opset=11),
    "softmax of the last axis": Case("y = Softmax(x)", X, opset=13),
    "log softmax of trailing axes": Case("y = LogSoftmax<axis=-2>(x)", X, opset=11),
    "log softmax of one axis": Case("y = LogSoftmax<axis=-2>(x)", X, opset=13),
    "hardmax of trailing axes": Case("y = Hardmax(x)", X, opset=7),
    "hardmax of the last axis": Case("y = Hardmax(x)", X, opset=13),
    "clip by attributes": Case("y = Clip<min=-0.5>(x)", X, opset=7),
    "clip by inputs": Case('y = Clip(x, "", high)', X, {"high": 0.5}, 11),
    "clip of integers": Case("y = Clip(x, low)", {"x": integers(np.int64, 5)}, {"low": 7}, 12),
    "pad by attributes": Case("y = Pad<pads=[0,1,2,0,0,1], value=3.0>(x)", X, opset=7),
    "pad by inputs": Case('y = Pad<mode="reflect">(x, pads)', X, {"pads": [0, 1, 2, 0, 2, 0]}, 11),
    "pad of some axes": Case("y = Pad(x, p, v, axes)", X, {"p": [2, -1], "v": 1.5, "axes": [-1]}, 18),
    "slice by attributes": Case("y = Slice<starts=[1], ends=[1000], axes=[2]>(x)", X, opset=9),
    "slice by inputs": Case("y = Slice(x, b, e, a, s)", X, {"b": [-1], "e": [-99], "a": [1], "s": [-2]}, 10),
    "split by attribute": Case("y, z = Split<axis=2, split=[1,3]>(x)", X, opset=11, outputs="y z"),
    "split by input": Case("y, z = Split<axis=2>(x, s)", X, {"s": [3, 1]}, 13, "y z"),
    "split unevenly": Case("y, z = Split<axis=1, num_outputs=2>(x)", X, opset=18, outputs="y z"),
    "squeeze by attribute": Case("t = Unsqueeze<axes=[3,0]>(x) y = Squeeze<axes=[0]>(t)", X, opset=11),
    "squeeze by input": Case("t = Unsqueeze(x, a) y = Squeeze(t)", X, {"a": [-1, 1]}, 13),
    "sum by attribute": Case("y = ReduceSum<axes=[1]>(x)", X, opset=11),
    "sum by input": Case("y = ReduceSum<keepdims=0>(x, a)", X, {"a": [0, -1]}, 13),
    "sum of no axis": Case("y = ReduceSum<noop_with_empty_axes=1>(x)", X, opset=13),
    "mean by attribute": Case("y = ReduceMean<axes=[1]>(x)", X, opset=17),
    "mean of all": Case("y = ReduceMean(x)", X, opset=18),
    "norm by input": Case("y = ReduceL2(x, a)", X, {"a": [1]}, 18),
    "top k by attribute": Case("y, i = TopK<k=2>(x)", X, opset=9, outputs="y i"),
    "top k by input": Case("y, i = TopK<axis=1, largest=0>(x, k)", X, {"k": [2]}, 11, "y i"),
    "upsample by attribute": Case('y = Upsample<mode="linear", scales=[1.,1.,2.,1.5]>(x)', IMAGE, opset=7),
    "upsample by input": Case("y = Upsample(x, s)", IMAGE, {"s": [1, 1, 1.5, 2.0]}, 9),
    "resize asymmetrically": Case("y = Resize(x, s)", IMAGE, {"s": [1, 1, 0.7, 1.5]}, 10),
    "resize with empty inputs": Case(
        'y = Resize<mode="linear">(x, e, e, s)', IMAGE, {"e": floats(0), "s": [1, 4, 7, 4]}, 11
    ),
    "resize by half pixels": Case('y = Resize(x, "", s)', IMAGE, {"s": [1, 1, 0.7, 1.5]}, 13),
    "resize some axes": Case('y = Resize<axes=[3,2], mode="cubic">(x, "", "", s)', IMAGE, {"s": [9, 4]}, 18),
    "dropout by attribute": Case("y = Dropout<ratio=0.3>(x)", X, opset=7),
    "dropout with a mask": Case("y, m = Dropout(x, r)", X, {"r": 0.3}, 13, "y m"),
    "reshape keeps zeros": Case("y = Reshape(x, s)", X, {"s": [0, -1]}, 13),
    "reshape allows zeros": Case("y = Reshape<allowzero=1>(x, s)", {"x": floats(2, 0)}, {"s": [0, 5]}, 14),
    "part of a shape": Case("y = Shape<start=1, end=-1>(x)", X, opset=15),
    "batch normalization by position": Case(
        "y = BatchNormalization<spatial=0>(x, g, g, g, v)", X, {"g": floats(3, 4), "v": floats(3, 4) ** 2}, 7
    ),
    "group normalization by group": Case(
        "y = GroupNormalization<num_groups=2>(x, g, g)", IMAGE, {"g": floats(2)}, 20
    ),
    "group normalization by channel": Case(
        "y = GroupNormalization<num_groups=2>(x, g, b)", IMAGE, STATISTICS
    ),
    "one hot past its depth": Case("y = OneHot(x, d, v)", {"x": np.int64([1, 5])}, {"d": 3, "v": [2, 7]}, 9),
    "one hot wraps negatives": Case(
        "y = OneHot<axis=0>(x, d, v)", {"x": np.int64([-1, 0, -4])}, {"d": 3, "v": [2, 7]}, 11
    ),
    **{
        f"roi align at opset {opset}": Case(
            "y = RoiAlign<output_height=2, output_width=3>(x, boxes, i)",
            IMAGE,
            {"boxes": [[0.5, 1, 4.5, 3], [-2, 0, 7, 9]], "i": [0, 0]},
            opset,
        )
        for opset in (10, 16)
    },
    **{
        f"dft at opset {opset}": Case("y = DFT(x)", {"x": floats(1, 4, 3, 2)}, opset=opset)
        for opset in (17, 20)
    },
    **{
        f"grid sample at opset {opset}": Case(
            f'y = GridSample<mode="{mode}">(x, grid)', IMAGE, {"grid": floats(1, 3, 2, 2)}, opset
        )
        for opset, mode in ((16, "bilinear"), (20, "cubic"))
    },
    "scatter by its old name": Case(
        "y = Scatter<axis=1>(x, i, u)", X, {"i": [[[2, 0]]], "u": floats(1, 1, 2)}, 9
    ),
    "power of another type": Case("y = Pow(x, n)", X, {"n": 3}, 12),
    "depth to space by rows": Case("y = DepthToSpace<blocksize=2>(x)", IMAGE, opset=7),
    "depth to space by channels": Case('y = DepthToSpace<blocksize=2, mode="CRD">(x)', IMAGE, opset=11),
}

NETWORKS = {
    "classifier": Case(
        """c = Conv<pads=[1,1,1,1], group=4>(x, w) n = BatchNormalization(c, g, b, m, v) r = HardSwish(n)
        p = MaxPool<kernel_shape=[2,2], strides=[2,2], ceil_mode=1>(r) a = GlobalAveragePool(p)
        f = Flatten(a) l = Gemm<transB=1>(f, fc, bias) y = Softmax(l)""",
        IMAGE,
        {"w": floats(4, 1, 3, 3), "fc": floats(3, 4), "bias": floats(3), **STATISTICS},
    ),
    "decoder": Case(
        """t = ConvTranspose<strides=[2,2], group=2, output_padding=[1,0]>(x, w, b)
        n = InstanceNormalization(t, g, b) y = PRelu(n, slope)""",
        IMAGE,
        {"w": floats(4, 2, 3, 2), "slope": floats(4, 1, 1), **STATISTICS},
    ),
    "audio": Case(
        """c = Conv<strides=[2]>(x, w) m = Mish(c) t = ConvTranspose(m, w)
        y = AveragePool<kernel_shape=[2]>(t)""",
        ROWS,
        {"w": floats(3, 5, 2)},
    ),
    "volume": Case(
        """c = Conv(x, w) t = ConvTranspose<strides=[2,1,3], pads=[0,1,0,1,0,0]>(c, w)
        y, i = MaxPool<kernel_shape=[1,2,3]>(t)""",
        {"x": floats(1, 2, 3, 4, 3)},
        {"w": floats(3, 2, 2, 2, 2)},
        outputs="y i",
    ),
    "self-attention": Case(
        """n = LayerNormalization(x, g, b) s = Shape(n) batch = Gather(s, zero) length = Gather(s, one)
        target = Concat<axis=0>(batch, length, heads) q = Reshape(n, target)
        scores = Einsum<equation="bihd,bjhd->bhij">(q, q) causal = Trilu<upper=0>(scores) p = Softmax(causal)
        v = Transpose<perm=[0,2,1,3]>(q) mixed = MatMul(p, v) y = Gelu(mixed)""",
        ROWS,
        {"zero": [0], "one": [1], "heads": [2, 4], **NORM},
    ),
    "half precision": Case(
        "m = MatMul(x, w) y = Tanh(m)", {"x": floats(3, 4).astype("f2")}, {"w": floats(4, 2).astype("f2")}
    ),
    "positions": Case(
        """n = Size(x) r = Range(zero, n, step) c = CumSum<reverse=1>(r, zero) m = Mod(c, seven)
        y = Tile(m, twice)""",
        X,
        {"zero": 0, "step": 5, "seven": -7, "twice": [2]},
    ),
    "chunks": Case(
        """parts = SplitToSequence<axis=2>(x, size) y = SequenceAt(parts, last)
        rows = SplitToSequence<axis=1, keepdims=0>(x) z = SequenceAt(rows, one)
        pieces = SplitToSequence<axis=-1>(x, sizes) w = SequenceAt(pieces, one)""",
        X,
        {"size": 3, "last": -1, "one": 1, "sizes": [1, 2, 1]},
        outputs="y z w",
    ),
    "deformable": Case(
        "y = DeformConv<offset_group=2, group=2, strides=[2,1], pads=[1,0,0,1]>(x, w, moves, b, mask)",
        {"x": floats(2, 4, 4, 3), "moves": floats(2, 24, 2, 2), "mask": floats(2, 12, 2, 2)},
        {"w": floats(4, 2, 2, 3), "b": floats(4)},
    ),
    "folding": Case(
        "y = Col2Im<strides=[2,1], pads=[1,0,0,1], dilations=[1,2]>(x, image, block)",
        {"x": floats(2, 8, 6)},
        {"image": [4, 4], "block": [2, 2]},
    ),
    "masking": Case(
        """big = Greater(x, limit) at = NonZero(big) rows = Transpose(at) found = GatherND(x, rows)
        less = Neg(found) y = ScatterND(x, rows, less)""",
        X,
        {"limit": 0.5},
    ),
    "detector": Case(
        "y = NonMaxSuppression(x, scores, most, overlap, least)",
        {"x": floats(2, 9, 4), "scores": floats(2, 3, 9)},
        {"most": [3], "overlap": [0.1], "least": [-0.5]},
    ),
    "spectrogram": Case(
        "w = HannWindow(n) s = STFT(x, step, w) y = ReduceSumSquare<keepdims=0>(s, last)",
        {"x": floats(2, 30, 1)},
        {"n": 8, "step": 5, "last": [-1]},
    ),
    "branches": Case(
        """total = ReduceSum<keepdims=0>(x) positive = Greater(total, zero)
        y = If(positive) <then_branch = a () => (float[] p) { p = Relu(x) },
                          else_branch = b () => (float[] q) { q = Mul(x, total) }>""",
        X,
        {"zero": 0.0},
    ),
    "loop": Case(
        """y, trace = Loop(turns, go, x) <body = b (int64 i, bool c, float[] v)
            => (bool d, float[] w, float t) {
            w = Add(v, x) t = ReduceMax<keepdims=0>(w) d = Less(t, limit) }>""",
        X,
        {"turns": 9, "go": True, "limit": 6.0},
        outputs="y trace",
    ),
    "scan": Case(
        """last, y = Scan(start, x) <num_scan_inputs=1, scan_input_axes=[1], scan_input_directions=[1],
            body = b (float[] s, float[] v) => (float[] t, float[] u) { t = Add(s, v) u = Sin(t) }>""",
        X,
        {"start": floats(2, 4)},
        outputs="last y",
    ),
    "lstm": Case(
        'y, h, c = LSTM<hidden_size=3, direction="bidirectional">(x, w, r, b, n)',
        X,
        {**_recurrent(4, 2), "n": np.int32([2, 1, 2])},
        outputs="y h c",
    ),
    "gru": Case('"", y = GRU<hidden_size=3, linear_before_reset=1>(x, w, r, b)', X, _recurrent(3)),
    "rnn": Case(
        'y = RNN<hidden_size=3, activations=["LeakyRelu"], activation_alpha=[0.3]>(x, w, r)', X, _recurrent(1)
    ),
}

QUANTIZED = {
    "pairs": Case(
        """a = DequantizeLinear(x, xs, xz) k = DequantizeLinear<axis=0>(w, ws, wz) c = Conv(a, k)
        y = QuantizeLinear(c, ys, yz)""",
        BYTES,
        {"w": KERNEL, **SCALES, **PER_CHANNEL},
        steps=1,
    ),
    "a scale of zero": Case("y = DequantizeLinear(x, s)", BYTES, {"s": [0.5, 0.0, -1.0, 2.0]}),
    "operators": Case(
        """q = QuantizeLinear(x, xs, xz) c = QLinearConv<pads=[1,1,1,1]>(q, xs, xz, w, ws, wz, ys, yz, b)
        p = MaxPool<kernel_shape=[2,2]>(c) d = Pad(p, pads, xz) j = Concat<axis=2>(d, d) f = Flatten(j)
        y = com.microsoft.QLinearLeakyRelu<alpha=0.5>(f, ys, yz, ys, xz)""",
        IMAGE,
        {"w": KERNEL, "b": np.int32([9, -900, 0, 5, 70, 300]), "pads": [0, 0, 1, 0, 0, 0, 0, 1]}
        | SCALES
        | PER_CHANNEL,
        steps=1,
    ),
    "matrix product": Case(
        "y = QLinearMatMul(x, xs, xz, w, ws, wz, ys, yz)",
        {"x": integers(u8, 2, 3, 8)},
        {"w": MATRIX, **SCALES, **PER_CHANNEL},
        steps=1,
    ),
    "dynamic product": Case(
        "q, s, z = DynamicQuantizeLinear(x) y = MatMulInteger(q, w, z)", ROWS, {"w": MATRIX}, outputs="y s"
    ),
    **{
        f"dynamic convolution in {groups} group(s)": Case(
            f"""q, s, z = DynamicQuantizeLinear(x)
            y = ConvInteger<pads=[1,0,2,1], strides=[2,1], dilations=[1,2], group={groups}>(q, w, z, wz)""",
            IMAGE,
            {"w": integers(u8, 6, 4 // groups, 3, 3), "wz": u8(90)},
        )
        for groups in (1, 2)
    },
    **{
        nodes.partition("(")[0]: Case(
            f"y = com.microsoft.{nodes}", BYTES, SCALES | {"ps": 1 / 256, "c": floats(6) > 0}, steps=1
        )
        for nodes in (
            "QLinearAdd(x, xs, xz, x, ys, yz, ys)",
            "QLinearMul(x, xs, xz, x, xs, yz, ys, yz)",
            "QLinearSigmoid(x, xs, xz, ps, yz)",
            "QLinearSoftmax<opset=11, axis=2>(x, xs, xz, ps, yz)",
            "QLinearWhere(c, x, xs, xz, x, ys, yz, ys, xz)",
            "QLinearConcat<axis=1>(ys, yz, x, xs, xz, x, ys, yz)",
            "QLinearGlobalAveragePool<channels_last=1>(x, xs, xz, xs, yz)",
            "QLinearAveragePool<kernel_shape=[2,3], pads=[1,0,0,1]>(x, xs, xz, xs, yz)",
        )
    },
    **{
        f"QGemm to {result}": Case(
            f"y = com.microsoft.QGemm<alpha=0.5>(x, xs, xz, w, ws, wz, b{scaling})",
            {"x": integers(u8, 3, 8)},
            {"w": MATRIX, "b": np.int32([9, -900, 0, 5, 70, 300]), **SCALES, **PER_CHANNEL},
            steps=1,
        )
        for result, scaling in (("float", ""), ("integers", ", ys, yz"))
    },
}

_PROJECTION = {"w": floats(8, 24), "wb": floats(24), "mask": np.int32([[1, 1, 1, 1, 1], [1, 0, 1, 0, 0]])}
FUSED = {
    nodes.partition("(")[0]: Case(f"y = com.microsoft.{nodes}", feeds, constants)
    for nodes, feeds, constants in (
        ("BiasGelu(x, b)", ROWS, NORM),
        ("FastGelu(x, b)", ROWS, NORM),
        ("QuickGelu(x)", ROWS, {}),
        ("SkipLayerNormalization(x, x, g, b, g)", ROWS, NORM),
        ("SkipSimplifiedLayerNormalization(x, x, g)", ROWS, NORM),
        ("FusedMatMul<transBatchA=1, transBatchB=1, transA=1>(x, x)", ROWS, {}),
        ("FusedMatMul<transB=1, alpha=0.5>(x, x)", ROWS, {}),
        ('FusedGemm<activation="LeakyRelu", activation_alpha=0.2>(x, x)', {"x": floats(3, 3)}, {}),
        ('FusedConv<activation="Clip", activation_params=[-1.,2.]>(x, w)', IMAGE, {"w": floats(2, 4, 1, 3)}),
        ("Attention<num_heads=2>(x, w, wb, mask)", ROWS, _PROJECTION),
        ("Attention<num_heads=4, unidirectional=1>(x, w, wb, n)", ROWS, _PROJECTION | {"n": LENGTHS}),
        ("MultiHeadAttention<num_heads=2, scale=0.3>(x, x, x, wb, mask)", ROWS, _PROJECTION),
        ("DynamicQuantizeMatMul(x, w, ws, wz, b)", ROWS, {"w": MATRIX, "b": floats(6), **PER_CHANNEL}),
        (
            "QAttention<num_heads=2>(x, q, wb, xs, ws, n, xz)",
            {"x": integers(u8, 2, 5, 8)},
            _PROJECTION | SCALES | {"q": integers(i8, 8, 24, low=-63, high=63), "ws": 0.002, "n": LENGTHS},
        ),
        (
            "MatMulNBits<K=24, N=3, bits=4, block_size=16>(x, w, s, z)",
            {"x": floats(2, 24)},
            {"w": integers(u8, 3, 2, 8), "s": floats(6), "z": integers(u8, 3)},
        ),
    )
} | {
    "EmbedLayerNormalization": Case(
        "y, n = com.microsoft.EmbedLayerNormalization(x, mask, w, w, w, g, b, mask)",
        {"x": integers(np.int32, 2, 5, low=0, high=6)},
        {"w": floats(7, 8), "mask": np.int32([[1] * 5, [1, 1, 0, 0, 0]]), **NORM},
        outputs="y n",
    )
}

CASES = BY_OPSET | NETWORKS | QUANTIZED | FUSED


def sample_models():
    """Every case as the bytes of a model with static shapes."""
    return [case.data() for case in CASES.values()]
