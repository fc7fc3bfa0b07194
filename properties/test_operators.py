"""Users' scalar functions in vector form, against the interpreter and against float64, on every set."""

import inspect
import math
import operator
import random
import zlib

import numpy as np
import pytest

import armjit
from armjit.backends.cpu_acc.users.arithmetic import FUNCTIONS
from armjit.backends.cpu_acc.users.lay_out import is_elementwise
from armjit.graph.evaluate import evaluate
from armjit.testing import compare_network
from armjit.testing.bounds import estimate_network
from properties import native
from properties.agreement import cpu_acc
from properties.test_kernels import EMULATED, NATIVE

SETS = NATIVE + EMULATED
FORMS = (
    *("({} + {})", "({} - {})", "({} * {})", "({} / (1 + abs({})))", "(-{})", "({} ** 2)", "({} % 1.5)"),
    *("min({}, {})", "max({}, {})", "math.tanh({})", "math.exp(-abs({}))", "math.log1p(abs({}))"),
    *("math.sqrt(abs({}))", "math.sin({})", "math.erf({})", "math.hypot({}, {})", "math.atan({})"),
    *("np.maximum({}, {})", "np.cos({})", "np.clip({}, -1, 2)", "np.floor({})", "np.sign({})", "np.log({})"),
)


class Program:
    """Draws the source of a function, which may call those drawn before it."""

    def __init__(self, seed):
        self.random, self.lines, self.callees = random.Random(seed), [], []

    def expression(self, names, depth=2):
        pick = self.random.choice
        if not depth:
            return pick(names)
        form = pick([*FORMS, *self.callees * 4, *["({} if ? else {})", "({} * (?))"] * 2])
        operands = [self.expression(names, self.random.randrange(depth)) for _ in range(form.count("{}"))]
        if form in FORMS[:3] and pick([True, False]):
            operands[pick([0, 1])] = pick(["2", "0.1", "-1.5", "math.pi"])
        return form.format(*operands).replace("?", self.condition(names))

    def condition(self, names):
        a, b, c = self.random.choices(names, k=3)
        forms = ["{a} > 0.3", "{a} <= {b} * 0.7", "-1 < {a} < 1", "{a} > 0.1 and not {b} > 1"]
        return self.random.choice([*forms, "{a} < -1 or {c} >= 0.6"]).format(a=a, b=b, c=c)

    def block(self, names, depth, is_in_loop=False):
        lines = []
        for _ in range(self.random.randint(1, 2)):
            kind = self.random.choice(["set", "add", *["if", "leave", "for"] * bool(depth)])
            if kind in ("set", "add"):
                target = self.random.choice(names) if lines else "t"
                lines.append(f"{target} {'=' if kind == 'set' else '+='} {self.expression(names)}")
            elif kind == "leave":
                ways = [f"return {self.expression(names, 1)}", *["break", "continue"] * is_in_loop]
                lines += [f"if {self.condition(names)}:", f" {self.random.choice(ways)}"]
            else:
                loop = f"for _ in range({self.random.randint(1, 3)}):"
                for head in [loop] if kind == "for" else [f"if {self.condition(names)}:", "else:"]:
                    body = self.block(names, depth - 1, is_in_loop or kind == "for")
                    lines += [head, *(f" {line}" for line in body)]
        return lines

    def function(self, name, count, depth):
        names = list("xyz"[:count])
        body = [f"t = {self.expression(names, 1)}", *self.block([*names, "t"], depth)]
        body.append(f"return t + {self.expression(names, 1)}")
        self.lines += [f"def {name}({', '.join(names)}):", *(f" {line}" for line in body)]
        self.callees.append(f"{name}({', '.join(['{}'] * count)})")


def drawn(seed):
    program, count = Program(seed), 1 + seed % 3
    program.function("callee", 2, seed % 2)
    program.function("f", count, 2)
    source, namespace = "\n".join(program.lines), {"math": math, "np": np, "__name__": "drawn"}
    exec(source, namespace)
    values = np.random.default_rng(seed)
    arrays = [values.normal(0, 2, shape).astype(np.float32) for shape in [(3, 37), (37,), (3, 1)][:count]]
    arrays[0][0, :5] = np.nan, np.inf, -np.inf, 0, 1
    return source, armjit.elementwise(namespace["f"]), arrays


@pytest.mark.parametrize("isa", SETS)
def test_random_functions_agree_with_the_interpreter(isa):
    first, judged, fused = zlib.crc32(isa.encode()), [], []
    for seed in range(first, first + (40 if native.IS_LONG else 2)):
        source, function, arrays = drawn(seed)
        network = native.network_for(
            lambda n, x, *xs, f=function: n.call(f, n.multiplication(x, 2), *xs), [arrays]
        )
        fused.append(is_elementwise(network.output_layers[0].inputs[0].producer))
        if fused[-1]:
            results = cpu_acc(isa).create_workload(network).run(arrays)
            difference = compare_network(network, arrays, results)
            assert difference is None, f"seed {seed}: {difference}\n{source}"
            (estimate,) = estimate_network(network, arrays, winograd=False)
            judged.append(np.mean(estimate.error < 1e-3 * (1 + estimate.size)))
    assert np.mean(fused) >= 0.5 and np.mean(judged) > 0.7, "too little was compared"


SPECIAL = [np.nan, np.inf, -np.inf, 0, -0.0, 1, -1, 0.5, -0.5, 2, -2, 2.5, 3, -3, 1e-20, -1e-7, 1e-3, 0.1]
SPECIAL += [-0.7, 0.999, 1.001, 7.3, -11.6, 30, 88, 89, -89, 200, 1e10, -1e10, 3e38, -3e38]
BITWISE = (operator.and_, operator.or_, operator.xor)
ARITIES = {max: 2, min: 2, math.log: 1, math.hypot: 2, pow: 2, np.clip: 3, np.where: 3}
ARITIES |= dict.fromkeys((round, np.round, float, np.float32, np.float64, int, np.int64, bool), 1)
ABSOLUTE = {"tanh", "erf", "sin", "cos"}
"""As for the layers of those names, their bound has an absolute part."""


def applying(function):
    """An operator of three inputs that calls `function`."""
    count = (
        ARITIES.get(function) or getattr(function, "nin", 0) or len(inspect.signature(function).parameters)
    )
    if function in BITWISE:
        return armjit.elementwise(lambda x, y, z: function(x > 0, y > 0))
    if function in (int, np.int64, round):  # Python's raise for what has no integer
        return armjit.elementwise(lambda x, y, z: function(x) if abs(x) < 1e18 else x)
    forms = [lambda x, y, z: function(x), lambda x, y, z: function(x, y), lambda x, y, z: function(x, y, z)]
    return armjit.elementwise(forms[count - 1])


@pytest.mark.parametrize("part", range(len(SETS)), ids=SETS)
def test_each_function_of_the_table_at_special_values(part):
    """The interpreter rounds float64 results. The quick profile spreads the functions over the sets."""
    x, y = (np.float32(each).ravel() for each in np.meshgrid(SPECIAL, SPECIAL))
    arrays, wrong = [x, y, np.random.default_rng(0).permutation(x)], []
    one_of_each = list({form: function for function, form in FUNCTIONS.items()}.values())
    for function in FUNCTIONS if native.IS_LONG else one_of_each[part :: len(SETS)]:
        network = native.network_for(lambda n, *xs, f=function: n.call(applying(f), *xs), [arrays])
        assert is_elementwise(network.output_layers[0].inputs[0].producer), function
        (found,), (wanted,) = (
            cpu_acc(SETS[part]).create_workload(network).run(arrays),
            evaluate(network, arrays),
        )
        with np.errstate(all="ignore"):
            growth = 1 + np.nan_to_num(abs(np.log(abs(wanted))), posinf=0) * ("pow" in function.__name__)
            floor = 2**-21 if function.__name__ in ABSOLUTE else 2**-125
            places = np.flatnonzero(~np.isclose(found, wanted, 2**-21 * growth, floor, equal_nan=True))
        wrong += [f"{function} of {x[i]}, {y[i]} is {found[i]}, not {wanted[i]}" for i in places[:3]]
    assert not wrong, "\n".join(wrong)


def test_the_bound_follows_cancellation_and_branches_and_no_more():
    def allowed(function, x):
        arrays = [np.float32([x])]
        network = native.network_for(lambda n, x: n.call(armjit.elementwise(function), x), [arrays])
        return estimate_network(network, arrays, winograd=False)[0].error[0]

    assert allowed(lambda x: math.exp(x) * 3, 0) < 1e-5
    assert 1e-3 < allowed(lambda x: (x + 1e4) - 1e4, 1) < 1e-2
    assert allowed(lambda x: 1 if x * 0.1 > 0.3 else 0, 3) == np.inf
    assert allowed(lambda x: 1 if x * 0.1 > 0.3 else 0, 3.001) < 1e-5
