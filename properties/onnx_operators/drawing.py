"""What the recipes are written in. A recipe draws the inputs and the attributes of its operators."""

import numpy as np
import onnx
from hypothesis import strategies as st

from tests.onnx.models import Case, tensor

NEWEST_OPSET = 28
"""The newest that ONNX Runtime reads."""
MICROSOFT = "com.microsoft."
RECIPES = {}

_FLOATS = [np.float32] * 6 + [np.float16, np.float16, np.float64]
_INTEGERS = [
    np.int64,
    np.int32,
    np.int64,
    np.int32,
    np.uint8,
    np.int8,
    np.int16,
    np.uint16,
    np.uint32,
    np.uint64,
]
_EXTREMES = [np.nan, np.inf, -np.inf, 0.0, -0.0, 1.0, -1.0, 100.0, -100.0, 6e4, -6e4, 1e-4]


def recipe(operators, domain=""):
    def enter(function):
        RECIPES.update({domain + operator: function for operator in operators.split()})
        return function

    return enter


@st.composite
def models(draw, operators):
    """A finished Draft of one of `operators`."""
    draft = Draft(draw, draw(st.sampled_from(operators)))
    RECIPES[draft.full_name](draft)
    return draft


class Graph(str):
    """An attribute that is already in ONNX's text syntax."""


class Constant(np.ndarray):
    """An input that is never fed."""


def fixed(value):
    return tensor(value).view(Constant)


def _opsets(operator):
    """Those in which the operator changed, and the newest."""
    known = [opset for opset in range(7, NEWEST_OPSET + 1) if onnx.defs.has(operator, opset)]
    changed = {max(onnx.defs.get_schema(operator, opset).since_version, 7) for opset in known}
    usable = [
        opset for opset in {*changed, *known[-1:]} if not onnx.defs.get_schema(operator, opset).deprecated
    ]
    return sorted(usable, reverse=True)


def _text(name, value):
    if isinstance(value, Graph):
        return f"{name}={value}"
    if isinstance(value, list) and not value:
        return f"{name}: ints = []"
    return f"{name}={value!r}".replace("'", '"')


class Draft:
    """A model in the making. Afterwards it tells what was drawn, in `inputs` and `attributes`."""

    def __init__(self, draw, full_name):
        self._draw, self.full_name, self.operator = draw, full_name, full_name.removeprefix(MICROSOFT)
        # A name with a plus stands for several operators, which their recipe writes out.
        opsets = [] if full_name.startswith(MICROSOFT) or "+" in full_name else _opsets(full_name)
        self.opset = self.pick(*opsets or [21])
        self.schema = onnx.defs.get_schema(full_name, self.opset) if opsets else None
        self.shapes = self.pick("static", "symbolic", "static", "symbolic", "missing")
        self.random = np.random.default_rng(self.between(0, 1 << 16))
        self.case = Case("", {}, {}, self.opset)
        self.inputs, self.attributes = [], {}
        self.share = 2e-5
        """By how much of their size float32 results may differ."""

    def __repr__(self):
        def listed(arrays):
            return {name: x.tolist() if x.size < 13 else "..." for name, x in arrays.items()}

        arrays = self.case.feeds | self.case.constants
        types = ", ".join(f"{name}: {x.dtype}{list(x.shape)}" for name, x in arrays.items())
        return (
            f"{self.case.nodes.strip()}\n  opset {self.opset}, {self.shapes} shapes, {types}\n"
            f"  fed {listed(self.case.feeds)}, constant {listed(self.case.constants)}"
        )

    def between(self, low, high):
        return self._draw(st.integers(low, max(low, high)))

    def pick(self, *options):
        return options[self.between(0, len(options) - 1)]

    def one_in(self, count):
        return self.between(1, count) == count

    def maybe(self, *options):
        """None leaves an input or an attribute out."""
        return self.pick(*options) if self.one_in(2) else None

    def flag(self):
        return self.pick(None, 1, 0, 1)

    def several(self, count, low, high):
        return [self.between(low, high) for _ in range(count)]

    def shuffled(self, items):
        left = list(items)
        return [left.pop(self.between(0, len(left) - 1)) for _ in range(len(left))]

    def extent(self):
        return self.pick(2, 3, 1, 4, 5, 2, 3, 1, 7, 17, 0)

    def shape(self, least=0, most=4):
        return [self.extent() for _ in range(self.between(least, most))]

    def narrowed(self, shape):
        """A shape that broadcasts to `shape`."""
        return [self.pick(n, n, 1) for n in shape[self.pick(0, self.between(0, len(shape))) :]]

    def axis(self, rank):
        axis = self.between(0, rank - 1)
        return axis - rank if self.one_in(2) else axis

    def axes(self, rank, least=0):
        chosen = self.shuffled(range(rank))[: self.between(least, rank)]
        return [axis - rank if self.one_in(2) else axis for axis in chosen]

    def dtype(self, index=0):
        """One that the schema allows for an input."""
        if self.schema is None:
            return self.pick(np.float32, np.float32, np.float32, np.float16)
        names = {np.float32: "float", np.float64: "double"}
        allowed = self.schema.inputs[index].types
        kinds = [*_FLOATS, *_INTEGERS, np.bool_]
        return self.pick(*[t for t in kinds if f"tensor({names.get(t, np.dtype(t).name)})" in allowed])

    def integers(self, shape, low, high, dtype=np.int64):
        return np.asarray(self.random.integers(low, max(low, high), shape, dtype, endpoint=True))

    def values(self, shape, dtype=np.float32, extreme=False):
        """Small numbers, often with ties. If `extreme`, sometimes the type's limits, NaN and infinity."""
        kind, extreme = np.dtype(dtype).kind, extreme and self.one_in(3)
        if kind == "b":
            return np.asarray(self.random.random(shape) < 0.5)
        if kind == "f":
            x, rare = self.random.standard_normal(shape) * 2, _EXTREMES
            x = np.rint(x * 2) / 2 if self.one_in(3) else x
        else:
            bounds = np.iinfo(dtype)
            x = self.integers(shape, max(bounds.min, -5), 5, dtype)
            rare = np.array([bounds.min, bounds.max, bounds.max // 2], dtype)
        if extreme:
            x = np.where(self.random.random(shape) < 0.5, self.random.choice(rare, shape), x)
        return np.asarray(x, dtype)

    def positive(self, shape, dtype=np.float32):
        return np.asarray(self.random.uniform(0.25, 2, shape), dtype)

    def data(self, least=0, most=4, extreme=False):
        return self.values(self.shape(least, most), self.dtype(), extreme)

    def name(self, value, fed=False):
        """Enters an input. Two in three of those that need not be `fed` are constants."""
        if value is None or isinstance(value, str):
            return value or '""'
        name = f"x{len(self.case.feeds) + len(self.case.constants)}"
        fed = not isinstance(value, Constant) and (fed or self.one_in(3))
        array = np.zeros(0, np.int64) if isinstance(value, list) and not value else np.asarray(tensor(value))
        (self.case.feeds if fed else self.case.constants)[name] = array
        return name

    def write(self, nodes, outputs="y"):
        self.case.nodes, self.case.outputs = self.case.nodes + nodes + "\n", outputs

    def node(self, *inputs, outputs=1, **named):
        """What is named is an attribute, an input or nothing, as the opset has it."""
        self.inputs, self.attributes = list(inputs), {}
        places = [formal.name for formal in self.schema.inputs] if self.schema else []
        listed = []
        for name, value in named.items():
            if value is None:
                continue
            if self.schema is None or name in self.schema.attributes:
                listed.append(_text(name, value.tolist() if isinstance(value, np.ndarray) else value))
            elif name in places:
                self.inputs += [None] * (places.index(name) + 1 - len(self.inputs))
                self.inputs[places.index(name)] = value
            else:
                continue
            self.attributes[name] = value
        while self.inputs and self.inputs[-1] is None:
            self.inputs.pop()
        names = [self.name(value, fed=i == 0) for i, value in enumerate(self.inputs)]
        results = [f"y{i}" for i in range(outputs)] if isinstance(outputs, int) else outputs
        attributes = f"<{', '.join(listed)}>" if listed else ""
        node = f"{', '.join(results)} = {self.full_name}{attributes}({', '.join(names)})"
        self.write(node, " ".join(name for name in results if name != '""'))
