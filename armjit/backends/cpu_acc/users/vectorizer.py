"""Turns a user's scalar function into a term, which joins a kernel's epilogue in vector form.

Numba's front end gives the function as blocks of simple statements. This runs them on terms in place of
numbers. Both sides of a branch run, and where their paths meet, each variable that differs becomes a select.
Callees are inlined, and a loop with a known number of turns is unrolled.
"""

import contextlib
import inspect
import operator
from collections import defaultdict
from collections.abc import Sequence
from functools import reduce
from itertools import combinations, islice, takewhile
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

import numpy as np
from numba.core import compiler, errors, ir

from armjit.backends.cpu_acc.ir.terms import Term
from armjit.backends.cpu_acc.users.arithmetic import FUNCTIONS, NotVectorizableError, as_term, select, truth
from armjit.operators.dependencies import is_library, python_function

_MOST_BLOCKS, _MOST_TERMS, _DEEPEST_CALL = 1000, 400, 16
"""Beyond these, a loop of its own is better than an epilogue."""
_RETURNED = float("inf")
"""The label at which the paths that have returned wait."""
_ON_CONSTANTS = (range, len, tuple, zip, enumerate, reversed, operator.getitem, operator.is_, operator.is_not)
"""They may also see terms, inside tuples."""


class _Path(NamedTuple):
    """One way through the function so far."""

    conditions: tuple[tuple[Term, bool], ...]
    """Those of its branches, and whether each held."""
    variables: dict[str, Any]


class _Iterator(NamedTuple):
    items: tuple[Any, ...]
    position: int


def _all_of(conditions: Sequence[tuple[Term, bool]]) -> Term:
    return reduce(lambda a, b: a.apply("and", b), [x if held else x.apply("not") for x, held in conditions])


def _shared_conditions(a: _Path, b: _Path) -> int:
    return sum(1 for _ in takewhile(bool, map(operator.eq, a.conditions, b.conditions)))


def _selected(condition: Term, yes: Any, no: Any) -> Any:
    if yes is no or (type(yes) is type(no) and isinstance(yes, int | float) and repr(yes) == repr(no)):
        return yes
    if isinstance(yes, _Iterator) and isinstance(no, _Iterator) and yes.items is no.items and yes[1] == no[1]:
        return yes
    if type(yes) is type(no) is tuple and len(yes) == len(no):
        return tuple(_selected(condition, a, b) for a, b in zip(yes, no, strict=True))
    return select(condition, yes, no)


def _joined(paths: list[_Path]) -> _Path:
    """The nearest relatives first, so that the two sides of a branch take its condition away again."""
    while len(paths) > 1:
        i, j = max(
            combinations(range(len(paths)), 2), key=lambda pair: _shared_conditions(*(paths[k] for k in pair))
        )
        b, a = paths.pop(j), paths.pop(i)
        shared = _shared_conditions(a, b)
        ours, theirs = a.conditions[shared:], b.conditions[shared:]
        condition, variables = _all_of(ours), {}
        for name in a.variables.keys() & b.variables.keys():
            with contextlib.suppress(NotVectorizableError):  # it may never be read again
                variables[name] = _selected(condition, a.variables[name], b.variables[name])
        are_opposite = len(ours) == len(theirs) == 1 and ours[0][0] is theirs[0][0]
        either = () if are_opposite else ((condition.apply("or", _all_of(theirs)), True),)
        paths.append(_Path(a.conditions[:shared] + either, variables))
    return paths[0]


class _Vectorizer:
    def __init__(self) -> None:
        self._blocks_run = 0

    def call(self, function: Any, arguments: Sequence[Any], keywords: dict[str, Any], depth: int) -> Any:
        plain = python_function(function)
        if isinstance(plain, FunctionType) and not is_library(plain.__module__) and depth < _DEEPEST_CALL:
            bound = inspect.signature(plain).bind(*arguments, **keywords)
            bound.apply_defaults()
            return self._run(plain, list(bound.arguments.values()), depth + 1)
        has_terms = any(isinstance(x, Term) for x in arguments)
        if function in FUNCTIONS and not keywords:
            return (FUNCTIONS[function] if has_terms else function)(*arguments)
        if function in _ON_CONSTANTS and (not has_terms or function in (operator.is_, operator.is_not)):
            return function(*arguments, **keywords)
        raise NotVectorizableError(f"it uses {function!r}")

    def _run(self, function: FunctionType, arguments: list[Any], depth: int) -> Any:
        blocks = compiler.run_frontend(function).blocks
        waiting = defaultdict[float, list[_Path]](list, {min(blocks): [_Path((), {})]})
        while (label := min(waiting)) != _RETURNED:
            self._blocks_run += 1
            if self._blocks_run > _MOST_BLOCKS:
                raise NotVectorizableError("it has a long loop, or one that depends on the data")
            conditions, variables = _joined(waiting.pop(label))
            *statements, last = blocks[label].body
            for statement in statements:
                if isinstance(statement, ir.Assign):
                    variables[statement.target.name] = self._value(
                        statement.value, variables, arguments, depth
                    )
                elif not isinstance(statement, ir.Del):
                    raise NotVectorizableError(f"it has the statement {statement}")
            if isinstance(last, ir.Return):
                waiting[_RETURNED].append(_Path(conditions, {"": variables[last.value.name]}))
            elif isinstance(last, ir.Jump):
                waiting[last.target].append(_Path(conditions, variables))
            elif not isinstance(last, ir.Branch):
                raise NotVectorizableError("it may raise an exception")
            elif isinstance(condition := variables[last.cond.name], Term):
                condition = truth(condition)
                for target, held in ((last.truebr, True), (last.falsebr, False)):
                    waiting[target].append(_Path((*conditions, (condition, held)), dict(variables)))
            else:
                waiting[last.truebr if condition else last.falsebr].append(_Path(conditions, variables))
        return _joined(waiting[_RETURNED]).variables[""]

    def _value(self, node: Any, variables: dict[str, Any], arguments: list[Any], depth: int) -> Any:
        if isinstance(node, ir.Arg):
            return arguments[node.index]
        if isinstance(node, ir.Var):
            return variables[node.name]
        if not isinstance(node, ir.Expr):  # a constant, a global or a captured variable
            return node.value

        def read(*names: Any) -> list[Any]:
            return [variables[name.name] for name in names]

        if node.op in ("binop", "inplace_binop"):
            function = node.fn if node.op == "binop" else node.immutable_fn
            return self.call(function, read(node.lhs, node.rhs), {}, depth)
        if node.op == "call" and node.varkwarg is None:
            given = [*read(*node.args), *(read(node.vararg)[0] if node.vararg else ())]
            return self.call(read(node.func)[0], given, {key: read(x)[0] for key, x in node.kws}, depth)
        if node.op == "build_tuple":
            return tuple(read(*node.items))
        if node.op in ("null", "undef"):
            return None
        if "value" not in node._kws:
            raise NotVectorizableError(f"it has the expression {node}")
        (value,) = read(node.value)
        if node.op == "unary":
            return self.call(node.fn, [value], {}, depth)
        if node.op in ("getitem", "static_getitem"):
            return self.call(
                operator.getitem,
                [value, *(read(node.index) if node.op == "getitem" else [node.index])],
                {},
                depth,
            )
        if node.op == "iternext":
            items, position = value
            variables[node.value.name] = _Iterator(items, position + 1)
            return (items[position], True) if position < len(items) else (None, False)
        return _passed_on(node, value)


def _passed_on(node: Any, value: Any) -> Any:
    """For the expressions that only pick from their one operand."""
    if node.op == "cast" or (node.op == "exhaust_iter" and len(value) == node.count):
        return value
    if node.op == "getiter":
        return _Iterator(tuple(islice(value, _MOST_BLOCKS)), 0)
    if node.op in ("pair_first", "pair_second"):
        return value[node.op == "pair_second"]
    if node.op == "getattr" and isinstance(value, ModuleType | tuple | np.ndarray):
        return getattr(value, node.attr)
    raise NotVectorizableError(f"it has the expression {node}")


def vectorized(function: FunctionType, operands: Sequence[Term], attributes: dict[str, Any]) -> Term:
    """The function's result. It raises NotVectorizableError with the reason."""
    try:
        result = as_term(_Vectorizer().call(function, operands, attributes, 0))
    except (
        ArithmeticError,
        AttributeError,
        LookupError,
        TypeError,
        ValueError,
        errors.NumbaError,
        errors.UnsupportedBytecodeError,
    ) as error:
        raise NotVectorizableError(repr(error)) from None
    if len(result.walk()) > _MOST_TERMS:
        raise NotVectorizableError("it is too long")
    if not any(x.element.is_float for x in operands) and any(x.element.is_float for x in result.walk()):
        raise NotVectorizableError("it makes floats of integers, which need more digits than float32 has")
    return result
