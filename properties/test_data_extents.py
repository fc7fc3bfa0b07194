"""Counts and indices that come from the data stay in native code, also when they are zero or negative."""

import numpy as np
import pytest

from properties.native import check_calls
from tests.onnx.models import Case, floats, run_peer

CONSTANTS = {
    "nought": 0.0,
    "one": np.int64(1),
    "two": [2],
    "first": [0],
    "second": [1],
    "last": [-1],
    "end": [2**63 - 1],
    "triples": [-1, 3],
    "w": floats(3, 3),
}
# `kept` has the rows of x with a positive sum, `count` their number, and `back` is 2 less than that.
START = """sums = ReduceSum<keepdims=0>(x, second) mask = Greater(sums, nought)
    kept = Compress<axis=0>(x, mask)
    count = Shape<end=1>(kept) signs = Cast<to=7>(mask)
    total = ReduceSum(signs) back = Sub(total, two)"""
MODELS = {
    "products": "t = MatMul(kept, w) y = Softmax(t)",
    "a product over the rows": "t = Transpose(kept) y = MatMul(t, kept)",
    "a sum": "y = ReduceSum(kept, first)",
    "a maximum": "y = ReduceMax(kept, first)",
    "a maximum of integers": "t = Cast<to=7>(kept) y = ReduceMax(t, first)",
    "any": "t = Greater(kept, nought) u = Cast<to=6>(t) y = ReduceMin(u)",
    "each row's best": "y = ArgMax<axis=1>(kept)",
    "a softmax over the rows": "y = Softmax<axis=0>(kept)",
    "joining": "y = Concat<axis=0>(kept, x, kept)",
    "reshaping": "t = Reshape(kept, last) y = Reshape(t, triples)",
    "the best few": "k = Min(count, two) y, places = TopK<axis=0>(kept, k)",
    "a second mask": "t = Greater(kept, nought) y = NonZero(t)",
    "a triangle": "k = Squeeze(back) y = Trilu(kept, k)",
    "an index": "y = Gather(x, back)",
    "a start": "y = Slice(x, back, end, first)",
    "an end": "y = Slice(x, first, back, first)",
    "a reversed slice": "y = Slice(x, back, first, first, last)",
    "a range": "a = Squeeze(back) b = Neg(a) y = Range(a, b, one)",
    "padding or cropping": "p = Concat<axis=0>(back, first, first, first) y = Pad(x, p)",
    "a filled tensor": "y = ConstantOfShape(count)",
    "a broadcast": "s = Concat<axis=0>(total, second, second) y = Expand(w, s)",
    "arithmetic": "a = Pow(back, two) b = Mod(back, two) c = Div(back, two) s = Add(a, b) t = Sub(s, c) "
    "u = Abs(t) y = ConstantOfShape(u)",
    "a split": "n = Shape<end=1>(x) r = Sub(n, total) s = Concat<axis=0>(total, r) a, y = Split(x, s)",
}


@pytest.mark.parametrize("name", MODELS)
def test_one_plan_serves_every_count(name):
    def call(rows, count):
        return [abs(floats(rows, 3)) * np.where(np.arange(rows) < count, 3, -3)[:, None].astype("f")]

    proto = Case(f"{START} {MODELS[name]}", {"x": floats(1, 3)}, CONSTANTS).proto()
    proto.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "rows"
    data, calls = proto.SerializeToString(), [call(*x) for x in [(5, 3), (4, 0), (2, 1), (40, 40), (3, 2)]]
    check_calls(data, calls, 1e-4, plans=1, peer=lambda arrays: run_peer(data, {"x": arrays[0]}))
