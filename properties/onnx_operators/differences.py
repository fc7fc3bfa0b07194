"""Where armjit knowingly departs from ONNX Runtime, each under the words that docs/onnx.md has for it."""

import numpy as np

DIFFERENCES = {}

REFUSALS = {
    "rank is unknown until the model runs": "no declared rank",
    "weights of unknown rank": "no declared rank",
    "an unknown number of them": "an unknown number of spatial axes",
    "of a fixed kernel_shape": "an unknown number of spatial axes",
    "a training_mode": "`training_mode`",
    "the activation Softsign": "Softsign and ThresholdedRelu",
    "the activation ThresholdedRelu": "Softsign and ThresholdedRelu",
    "dilations, ceil_mode and count_include_pad": "`dilations` together with `ceil_mode`",
}
"""From a part of an UnsupportedError's message to the manual's words."""


def listed(d, problem):
    """The manual's words for why this model may have this problem, or None."""
    if problem.startswith("UnsupportedError"):
        return next((words for part, words in REFUSALS.items() if part in problem), None)
    found = (
        words for words, (names, test) in DIFFERENCES.items() if d.operator in names and test(d, problem)
    )
    return next(found, None)


def difference(operators, words):
    def enter(test):
        DIFFERENCES[words] = operators.split(), test

    return enter


@difference(
    "BatchNormalization FusedMatMul MatMulInteger QLinearMatMul MatMulIntegerToFloat DynamicQuantizeMatMul",
    "no declared rank",
)
def _(d, problem):
    operands = d.inputs[:1] if d.operator == "BatchNormalization" else [x for x in d.inputs if x is not None]
    ranks = {np.ndim(x) for x in operands[:2]} | {np.ndim(x) for x in operands[2:] if np.ndim(x) > 2}
    return d.shapes == "missing" and problem.startswith(("LayerValidationError", "shape")) and ranks - {0, 2}


@difference("MaxPool AveragePool LpPool", "`SAME` padding counts the dilations")
def _(d, problem):
    return d.attributes.get("auto_pad", "").startswith("SAME") and max(d.attributes.get("dilations", [1])) > 1


@difference("MaxPool", "MaxPool's first window starts at the first element")
def _(d, problem):
    steps = zip(d.attributes["kernel_shape"], d.attributes.get("strides", []), strict=False)
    return d.attributes.get("auto_pad", "").startswith("SAME") and any(s >= k + 2 for k, s in steps)


@difference("MaxPool", "sees nothing but padding")
def _(d, problem):
    return "has -inf" in problem


@difference(
    "MatMulInteger QLinearMatMul QGemm MatMulIntegerToFloat DynamicQuantizeMatMul", "A sum of no products"
)
def _(d, problem):
    return problem.startswith("values") and d.inputs[0].shape[0 if d.attributes.get("transA") else -1] == 0


@difference("LSTM", "an LSTM's cell state after no step")
def _(d, problem):
    return problem.startswith("values: output 2") and not len(d.inputs[0])


@difference("Concat", "an empty part that has an extent along the axis")
def _(d, problem):
    return any(not x.size and x.shape[d.attributes["axis"]] for x in d.inputs)


@difference("ConcatFromSequence", "an empty part of another shape")
def _(d, problem):
    return "inputs of one shape" in problem and "0" in problem.partition("one shape")[2]


@difference("Squeeze", "`axes` that turn out to be empty")
def _(d, problem):
    return d.shapes != "static" and any(x.shape == (0,) for x in list(d.case.feeds.values())[1:])


@difference("Resize", "negative `axes`")
def _(d, problem):
    return "keep_aspect_ratio_policy" in d.attributes and min(d.attributes["axes"]) < 0


@difference("Resize", "negative int8 values")
def _(d, problem):
    return ("antialias" in d.attributes or d.attributes.get("mode") == "cubic") and d.inputs[
        0
    ].dtype == np.int8


@difference("DFT", "An inverse one-sided DFT")
def _(d, problem):
    return d.attributes.get("inverse") and d.attributes.get("onesided") and len(d.inputs) > 1 and d.inputs[1]


@difference("Col2Im", "Col2Im with `dilations`")
def _(d, problem):
    return len(d.inputs[1]) != 2 and max(d.attributes.get("dilations", [1])) > 1


@difference("FusedMatMul", "FusedMatMul transposes")
def _(d, problem):
    return d.attributes.get("transA") and d.inputs[1].ndim == 1


@difference("Attention", "a single query, a past")
def _(d, problem):
    return (
        d.attributes.get("is_causal")
        and len(d.inputs) == 6
        and problem.startswith("values")
        and d.inputs[0].shape[-2] == 1
    )


@difference("Attention", "a hidden key has -infinity")
def _(d, problem):
    shows_scores = d.attributes.get("qk_matmul_output_mode") == 2 and "output 0" not in problem
    return (
        shows_scores
        and "has -inf" in problem
        and problem.endswith(("not -3.4028234663852886e+38", "not -65504.0"))
    )


@difference("MultiHeadAttention", "With `cache_indirection`")
def _(d, problem):
    if len(d.inputs) < 10 or not problem.startswith("values"):
        return False
    mask, bias, past = d.inputs[4:7]
    odd_mask = mask is not None and (mask.ndim != 2 or mask.shape[1] == 1)
    return odd_mask or (bias is not None and bias.shape[:2] != past.shape[:2])


@difference("MultiHeadAttention", "keys that come split into heads")
def _(d, problem):
    return d.shapes == "missing" and d.inputs[1].ndim == 4 and "Error" in problem


@difference("MatMulNBits", "With `g_idx`")
def _(d, problem):
    if len(d.inputs) < 5 or d.inputs[4] is None or not problem.startswith("values"):
        return False
    return d.attributes["bits"] == 2 or (d.inputs[3] is not None and d.inputs[3].dtype == np.uint8)


@difference("MeanVarianceNormalization", "MeanVarianceNormalization of equal values")
def _(d, problem):
    return problem.endswith("not nan")


@difference("ReduceLogSumExp", "ReduceLogSumExp of integers")
def _(d, problem):
    return problem.startswith("values") and d.inputs[0].dtype.kind in "iu"


@difference("Pow", "an integer 0 to a negative power")
def _(d, problem):
    x, exponent = d.inputs
    return x.dtype.kind in "iu" and (((x == 0) & (exponent < 0)) | ((x < 0) & (exponent % 1 != 0))).any()


@difference("AffineGrid", "a single pixel at 1, in float16 too")
def _(d, problem):
    return d.inputs[0].dtype == np.float16 and d.attributes.get("align_corners") and 1 in d.inputs[1][2:]


@difference("Celu", "Celu with an `alpha` of 0")
def _(d, problem):
    return d.attributes.get("alpha") == 0


@difference("Clip Sign Pow", "NaN, infinity and the sign of zero")
def _(d, problem):
    return problem.startswith("values") and any(word in problem for word in ("nan", "inf"))
