"""Sequences, as PyTorch exports lists, against ONNX Runtime."""

import numpy as np
import pytest

import armjit
from armjit.graph.control import While
from tests.onnx.models import Case, assert_agree, check, floats, run, run_peer

X = {"x": floats(4, 2, 3)}
CONSTANTS = {"go": True, "zero": 0, "last": -1, "ones": [1], "zeros": [0], "two": 2, "limit": 0.0}
GROWING = "n = Mul(i, ones) t = Slice(x, zeros, n)"
"""The first i rows."""


def looped(step, after, start="SequenceEmpty()", name=""):
    """Runs `step` for each row of x, to get from the sequence `old` to `new`, and then `after` on `s`."""
    body = (
        f"b (int64 i{name}, bool c{name}, seq(float[]) old{name}) => (bool d{name}, seq(float[]) new{name})"
    )
    body += f" {{ d{name} = Identity(c{name}) {step} }}"
    return f"""first{name} = {start} shape{name} = Shape(x) rows{name} = Gather(shape{name}, zero)
        s{name} = Loop(rows{name}, go, first{name})<body = {body}> {after}"""


APPENDING = {
    "stacked": looped(
        "t = Gather(x, i) new = SequenceInsert(old, t)", "y = ConcatFromSequence<axis=1, new_axis=1>(s)"
    ),
    "of growing shapes": looped(
        f"{GROWING} new = SequenceInsert(old, t)", "y = ConcatFromSequence<axis=0>(s)"
    ),
    "joined along an inner axis": looped(
        f"{GROWING} u = Transpose(t) new = SequenceInsert(old, u)", "y = ConcatFromSequence<axis=-1>(s)"
    ),
    "after a first element": looped(
        f"{GROWING} new = SequenceInsert(old, t)", "y = SequenceAt(s, two)", "SequenceConstruct(x)"
    ),
    "under a condition": looped(
        """t = Gather(x, i) m = ReduceMean<keepdims=0>(t) big = Greater(m, limit)
        new = If(big)<then_branch = p () => (seq(float[]) more) { more = SequenceInsert(old, t) },
                      else_branch = q () => (seq(float[]) same) { same = Identity(old) }>""",
        "y = ConcatFromSequence<axis=0>(s)",
    ),
    "in nested loops": looped(
        looped(
            "a = Gather(x, i) e = Gather(x, i2) t = Sub(a, e) new2 = SequenceInsert(old2, t)",
            "new = Identity(s2)",
            "Identity(old)",
            "2",
        ),
        "y = ConcatFromSequence<axis=0, new_axis=1>(s)",
    ),
}
OTHERS = {
    "that reads its last element": looped(
        "p = SequenceAt(old, last) t = Add(p, x) new = SequenceInsert(old, t)",
        "r = SequenceErase(s, zero) y = ConcatFromSequence<axis=2>(r)",
        "SequenceConstruct(x)",
    ),
    "that grows at its front": looped(
        f"{GROWING} new = SequenceInsert(old, t, zero)", "y = ConcatFromSequence<axis=0>(s)"
    ),
    "of mixed ranks": looped(
        "t = Cast<to=1>(i) new = SequenceInsert(old, t)", "y = SequenceAt(s, two)", "SequenceConstruct(x)"
    ),
    "from an unbind outside the loop": "parts = SplitToSequence<keepdims=0>(x, one) "
    + looped("t = SequenceAt(parts, i) new = SequenceInsert(old, t)", "y = ConcatFromSequence<axis=1>(s)"),
    "mapped": """parts = SplitToSequence<axis=2>(x, two) y = ConcatFromSequence<axis=2>(s)
        s = SequenceMap<body = m (float[] a) => (float[] b) { b = Softmax(a) }>(parts)""",
}


def case_of(nodes):
    return Case(nodes, X, CONSTANTS | {"one": 1})


@pytest.mark.parametrize("name", APPENDING | OTHERS)
def test_a_list_built_in_a_loop(name, tmp_path):
    case = case_of((APPENDING | OTHERS)[name])
    check(case, "missing")
    armjit.read(case.data("symbolic")).save(tmp_path / "saved.armjit")
    assert_agree(run(tmp_path / "saved.armjit", X, ["CpuAcc", "CpuRef"]), run_peer(case.data(), X))


@pytest.mark.parametrize("name", APPENDING)
def test_a_loop_that_only_appends_does_not_carry_the_elements(name):
    """Carrying them would copy them, and need a new plan, in each turn."""
    operations = [layer.operation for layer in armjit.read(case_of(APPENDING[name]).data()).layers]
    assert [operation.joined for operation in operations if isinstance(operation, While)] == [2]


def test_constant_positions_cost_no_layer():
    nodes = """n = Neg(x) a = SequenceConstruct(x, x) b = SequenceInsert(a, n, last)
        c = SequenceErase(b, zero) y = ConcatFromSequence<axis=0, new_axis=1>(c)"""
    check(case_of(nodes))
    types = [layer.type for layer in armjit.read(case_of(nodes).data()).layers]
    assert types == ["Input", "ElementwiseUnary", "Stack", "Output"]


@pytest.mark.parametrize(
    ("nodes", "position"),
    [
        ("y = SequenceAt(s, p)", 2),
        ("y = SequenceErase(s, p)", -3),
        *(("y = SequenceInsert(s, x, p)", p) for p in (3, -3)),
    ],
)
def test_a_position_outside_the_sequence_is_an_error(nodes, position):
    feeds = X | {"p": np.array(position)}
    with pytest.raises(armjit.errors.IndexOutOfRangeError):
        run(Case(f"s = SequenceConstruct(x, x) {nodes}", feeds).data(), feeds)


@pytest.mark.parametrize(
    ("nodes", "words"),
    [
        ("s = SequenceEmpty() y = ConcatFromSequence<axis=0>(s)", "without tensors"),
        (looped(f"{GROWING} new = SequenceInsert(old, t)", "y = ConcatFromSequence<axis=1>(s)"), "differ"),
        ("s = SequenceEmpty<dtype=7>() y = SequenceInsert(s, x)", "cannot hold"),
        ("s = SequenceConstruct(x) y = Relu(s)", "cannot be a sequence"),
        ("y = SequenceLength(x)", "cannot be a tensor"),
    ],
)
def test_a_misuse_says_what_is_wrong(nodes, words):
    with pytest.raises(armjit.ArmjitError, match=words):
        run(case_of(nodes).data(), X)


SPLIT = "s = SplitToSequence(x, sizes) y = SequenceAt(s, zero)"
SCAN = """y = Scan<num_scan_inputs=2, scan_input_axes=[1, 0],
    body = b (float[] u, float[] v) => (float[] w) { w = Neg(u) }>(x, x)"""


@pytest.mark.parametrize("is_constant", [True, False])
@pytest.mark.parametrize(
    ("nodes", "sizes", "words"),
    [
        *((SPLIT, sizes, "do not make up the axis") for sizes in ([1, 2], [3, 3], [5, -1])),
        *((SPLIT, size, "not positive") for size in (0, -1)),
        (SCAN, 1, "differ in length"),
    ],
)
def test_sizes_that_do_not_fit_are_an_error(nodes, sizes, words, is_constant):
    given = {"sizes": np.array(sizes)}
    case = Case(nodes, X, {"zero": 0} | given) if is_constant else Case(nodes, X | given, {"zero": 0})
    with pytest.raises(armjit.ArmjitError, match=words):
        run(case.data("static" if is_constant else "symbolic"), case.feeds)
