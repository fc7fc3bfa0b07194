"""Has Numba compile a user's function, with all that `@njit` allows, and takes the LLVM module from it."""

import re
import warnings
from collections.abc import Sequence
from types import FunctionType
from typing import Any

import llvmlite.binding as llvm
import numba
import numpy as np
from numba.core import errors, registry, types
from numba.core.compiler_lock import global_compiler_lock
from numba.core.environment import lookup_environment
from numba.core.runtime import rtsys

from armjit.backends.cpu_acc.users.function import CannotCompileError, UserFunction
from armjit.operators import ScalarOperator
from armjit.operators.dependencies import python_function, rebuilt

_KEPT_OPTIONS = ("fastmath", "boundscheck", "error_model")
_REASON_LINES = 4
_compiled: dict[tuple[UserFunction, tuple[Any, ...]], tuple[Any, bool]] = {}
"""Numba's results, for good: code may have the addresses of their arrays built in."""


def _has_own_form(function: Any) -> bool:
    """Whether `@overload` or its kin have told Numba what to compile in its place."""
    context = registry.cpu_target.typing_context
    context.refresh()
    return context._lookup_global(function) is not None


def _entry_point(user: UserFunction) -> tuple[Any, bool]:
    """A dispatcher for a tuple of all arguments, and whether the digest covers all that it runs.

    Callees are compiled anew, since their own dispatchers keep what their globals held at their first call.
    """
    foreign = []

    def jit(original: Any, copy: FunctionType) -> Any:
        is_root = original is user.operator.function
        if original is python_function(original) and _has_own_form(original):
            foreign.append(original)
            return original
        given = user.operator.options if is_root else getattr(original, "targetoptions", {})
        options = {"error_model": "numpy"} | {
            key: given[key] for key in _KEPT_OPTIONS if given.get(key) is not None
        }
        options |= {"boundscheck": True} if user.checks_bounds else {}
        return numba.njit(
            copy,
            no_cpython_wrapper=True,
            no_cfunc_wrapper=True,
            locals=getattr(original, "locals", {}),
            **options,
        )

    function, constants, count = rebuilt(user.operator.function, jit), user.constants, user.inputs

    low, high = user.saturation

    def on_arrays(arguments: Any) -> Any:
        return function(*arguments, *constants)

    def on_elements(arguments: Any) -> None:
        results = arguments[count]
        for i, numbers in enumerate(zip(*arguments[:count])):  # noqa: B905 - Numba's zip has no keywords
            result = function(*numbers, *constants)
            if low < high and isinstance(result, (float, np.float32)) and not low < result < high:
                results[i] = high if result >= high else low if result <= low else 0
            else:
                results[i] = result

    entry = on_elements if isinstance(user.operator, ScalarOperator) else on_arrays
    return numba.njit(entry, no_cpython_wrapper=True, no_cfunc_wrapper=True, error_model="numpy"), not foreign


def _reason(error: Exception) -> str:
    """The first lines of Numba's long message, and the innermost line of the user's that it names."""
    text = re.sub(r"\x1b\[[0-9;]*m", "", str(error))
    lines = [line.strip() for line in text.partition('\nFile "')[0].splitlines()]
    kept = [line for line in lines if line and not line.startswith(("Failed in", "During:"))]
    places = [
        x
        for x in re.findall(r'File "([^"]*)", line (\d+)', text)
        if not re.search(r"\b(numba|jitting)\b", x[0])
    ]
    return " ".join(kept[:_REASON_LINES]) + "".join(
        f' (file "{file}", line {line})' for file, line in places[:1]
    )


def user_module(user: UserFunction, parameters: Sequence[Any]) -> tuple[Any, str, bool]:
    """The module, the function's name in it, and whether its code is right in another process too."""
    arguments = [x.copy(readonly=True) if i < user.inputs else x for i, x in enumerate(parameters)]
    if (key := (user, tuple(arguments))) not in _compiled:
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", errors.NumbaPerformanceWarning)
                (dispatcher, is_covered), signature = _entry_point(user), (numba.types.Tuple(arguments),)
                dispatcher.compile(signature)
        except Exception as error:  # Numba also lets through whatever its implementations raise
            raise CannotCompileError(_reason(error)) from None
        _compiled[key] = dispatcher.overloads[signature], is_covered
    result, is_covered = _compiled[key]
    if result.signature.return_type != types.none:
        raise CannotCompileError("it returns a value; write the results into the output arrays")
    with global_compiler_lock:
        text, has_addresses = _with_environments(result.library.get_llvm_str())
        module = llvm.parse_assembly(text)
    has_addresses |= result.library.has_dynamic_globals
    return module, result.fndesc.llvm_func_name, is_covered and not has_addresses


def _with_environments(text: str) -> tuple[str, bool]:
    """The module with each function's environment set, and whether those are addresses in this process.

    An environment holds Python objects, and Numba's own loader would set it. An exception with values makes
    sure that there is one, but only looks into it for values such as arrays.
    """
    if ".numba.unresolved$" in text:
        raise CannotCompileError("it is recursive; write a loop in place of that")
    is_read = re.search(r"@Py(List|Dict)_GetItem", text) is not None

    def environment(match: re.Match[str]) -> str:
        found = lookup_environment(match[2]) if is_read else None
        address = id(found) if found else int(not is_read)
        return f"{match[1]} = global ptr inttoptr (i64 {address} to ptr)"

    declaration = r'^(@"?(_ZN08NumbaEnv[^" ]+)"?) = common .*'
    return re.sub(declaration, environment, text, flags=re.MULTILINE), is_read


def runtime_address(name: str) -> int | None:
    """Of a function of Numba's own library, such as its allocator."""
    context = registry.cpu_target.target_context
    context.refresh()
    rtsys.initialize(context)
    address: int | None = llvm.address_of_symbol(name)
    return address
