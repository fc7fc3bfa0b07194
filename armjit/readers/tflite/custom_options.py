"""The FlexBuffers maps that custom operators and composites keep their options in."""

from typing import Any

from flatbuffers import flexbuffers

from armjit.errors import ModelFormatError
from armjit.readers.tflite.file import DECODING_ERRORS
from armjit.readers.tflite.node import require


def option_names(encoded: bytes) -> set[str] | None:
    """None if it is no map."""
    try:
        return {key.AsKey for key in flexbuffers.GetRoot(encoded).AsMap.Keys}
    except (*DECODING_ERRORS, AssertionError):
        return None


def custom_options(encoded: bytes, **defaults: Any) -> dict[str, Any]:
    """Numbers from the map.

    Each takes the type of its default. A type in place of a default marks an option that must be there.
    """
    found = {}
    for key, default in defaults.items():
        kind = default if isinstance(default, type) else type(default)
        try:
            entry = flexbuffers.GetRoot(encoded).AsMap[key]
            require(entry.IsNumeric or entry.IsBool, "no number")
            found[key] = kind(entry.Value)
        except KeyError:
            require(default is not kind, f"it lacks the option {key}")
            found[key] = default
        except (*DECODING_ERRORS, AssertionError) as error:
            raise ModelFormatError(f"its option {key} is damaged") from error
    return found


def integers_option(encoded: bytes, key: str) -> tuple[int, ...]:
    try:
        values = flexbuffers.GetRoot(encoded).AsMap[key].Value
    except KeyError:
        raise ModelFormatError(f"it lacks the option {key}") from None
    except (*DECODING_ERRORS, AssertionError, RecursionError) as error:
        raise ModelFormatError(f"its option {key} is damaged") from error
    is_list = isinstance(values, list) and all(type(value) is int for value in values)
    require(is_list, f"its option {key} must be a list of integers")
    return tuple(values)
