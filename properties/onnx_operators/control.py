"""Recipes for branches, loops and sequences. These need a few more nodes, around them or inside them."""

import numpy as np

from properties.onnx_operators.drawing import Graph, fixed, recipe


def _declared(d, shape):
    """A float tensor's type: with its extents, with symbols for some of them, or without a shape."""
    extents = d.pick(shape, [d.pick(n, f"n{axis}") for axis, n in enumerate(shape)], None)
    return "float[]" if extents is None else f"float[{','.join(map(str, extents))}]" if extents else "float"


@recipe("If")
def branch(d):
    x = d.name(d.values(d.shape(1)), fed=True)
    steps = f"Neg({x})", f"Concat<axis=0>({x}, {x})", f"ReduceSum<keepdims=0>({x})", f"Identity({x})"
    first, second = (Graph(f"g () => (float[] {name}) {{ {name} = {d.pick(*steps)} }}") for name in "ab")
    d.node(np.full(d.pick((), (1,), (1, 1)), d.one_in(2)), then_branch=first, else_branch=second)


@recipe("Loop")
def loop(d):
    shape, counter = d.shape(0, 3), d.pick((), (), (1,))
    outer, stop = d.name(d.values(shape)), d.name(fixed(np.full(counter, d.between(0, 3))))
    turns, going = d.pick(2, 0, 1, 4, -1, None), d.pick(True, True, False, None)
    kind, brackets = _declared(d, shape), "[1]" if counter else ""
    condition = f"Less(i, {stop})" if turns is None or d.one_in(2) else "Identity(c)"
    body = f"""b (int64{brackets} i, bool{brackets} c, {kind} v)
        => (bool{brackets} e, {kind} w, {_declared(d, shape)} o)
        {{ e = {condition} w = Add(v, {outer}) o = Abs({d.pick("v", outer)}) }}"""
    counters = [None if n is None else np.full(counter, n) for n in (turns, going)]
    d.node(*counters, d.values(shape), body=Graph(body), outputs=2)


@recipe("Scan")
def scan(d):
    shape, count, length = d.shape(0, 2), d.between(1, 2), d.pick(2, 1, 3, 0)
    axes, inputs = [d.axis(len(shape) + 1) for _ in range(count)], []
    for axis in axes:
        inputs.append(np.ascontiguousarray(np.moveaxis(d.values([length, *shape]), 0, axis)))
    kind, names = _declared(d, shape), "uv"[:count]
    arguments = ", ".join(f"{kind} {name}" for name in "s" + names)
    body = f"""b ({arguments}) => ({kind} t, {_declared(d, shape)} o)
        {{ t = Add(s, u) o = Mul(t, {names[-1]}) }}"""
    d.node(
        d.values(shape),
        *inputs,
        body=Graph(body),
        num_scan_inputs=count,
        scan_input_axes=axes if any(axes) else None,
        scan_input_directions=d.maybe(d.several(count, 0, 1)),
        scan_output_axes=d.maybe([d.axis(len(shape) + 1)]),
        scan_output_directions=d.maybe([1], [0]),
        outputs=2,
    )


def _sequence(d, shape, axis):
    """Writes a sequence `s` of tensors that differ only along `axis`, if at all. Gives its length."""
    count, ragged = d.between(1, 3), shape and d.one_in(2)
    sizes = [d.extent() if ragged else shape[axis] for _ in range(count)] if shape else []
    form = d.pick("SequenceConstruct", "Loop", "SplitToSequence" if shape else "Loop", "SequenceEmpty")
    if form == "SplitToSequence":
        whole = list(shape)
        whole[axis], split = sum(sizes), d.pick(fixed(sizes), d.between(1, 3), None)
        inputs = [d.name(x, fed=i == 0) for i, x in enumerate((d.values(whole), split)) if x is not None]
        keep = 1 if np.ndim(split) == 0 and split in (2, 3) else d.between(0, 1)
        d.write(f"s = SplitToSequence<axis={axis}, keepdims={keep}>({', '.join(inputs)})")
        return count if np.ndim(split) else -(-whole[axis] // (split or 1))
    if form == "SequenceEmpty":
        d.write("s = SequenceEmpty()")
        return 0
    if form == "Loop":
        x, count = d.name(d.values(shape), fed=True), d.between(0, 3)
        step = f"f = Cast<to=1>(i) t = Add({x}, f)"
        if ragged:
            one, along = d.name(fixed([1])), d.name(fixed([axis]))
            step = f"n = Mul(i, {one}) z = Sub(n, n) t = Slice({x}, z, n, {along})"
        append = "SequenceInsert(old, t)"
        append = d.pick(
            append,
            "SequenceInsert(old, t, i)",
            f"""If(c)<then_branch = p () => (seq(float[]) more) {{ more = {append} }},
                else_branch = q () => (seq(float[]) same) {{ same = Identity(old) }}>""",
        )
        d.write(f"""none = SequenceEmpty() s = Loop({d.name(count)}, {d.name(True)}, none)<body =
            b (int64 i, bool c, seq(float[]) old) => (bool e, seq(float[]) new)
            {{ e = Identity(c) {step} new = {append} }}>""")
        return count
    shapes = [[size if i == axis % len(shape) else n for i, n in enumerate(shape)] for size in sizes]
    d.write(f"s = SequenceConstruct({', '.join(d.name(d.values(own)) for own in shapes or [()] * count)})")
    return count


@recipe("SequenceConstruct SequenceEmpty SplitToSequence SequenceLength SequenceAt SequenceInsert")
@recipe("SequenceErase ConcatFromSequence SequenceMap")
def sequence(d):
    d.case.opset = d.opset = max(d.opset, 16)  # from which on loops and branches take sequences
    shape = d.shape(0, 3)
    axis = d.axis(len(shape))
    count = _sequence(d, shape, axis)
    position = np.array(
        d.between(-count, count - (d.operator != "SequenceInsert")), d.pick(np.int64, np.int32)
    )
    if d.operator == "SequenceLength":
        d.node("s")
    elif d.operator in ("SequenceAt", "SequenceErase"):
        d.node("s", position if d.operator == "SequenceAt" else d.maybe(position))
    elif d.operator == "SequenceInsert":
        d.node("s", d.values(d.pick(shape, d.shape())), d.maybe(position))
    elif d.operator == "ConcatFromSequence":
        new_axis = d.flag()
        d.node("s", axis=d.axis(len(shape) + 1) if new_axis else axis, new_axis=new_axis)
    elif d.operator == "SequenceMap":
        body = "m (float[] a, float[] b) => (float[] u, float[] v) { u = Mul(a, b) v = Neg(a) }"
        d.node("s", d.pick("s", d.values(())), body=Graph(body), outputs=2)
    else:
        d.write("y = Identity(s)")
