"""A graph in Graphviz's dot language, as Arm NN writes it."""

import re
from collections.abc import Iterator
from typing import Any

from armjit.graph.graph import Graph
from armjit.graph.layer import Layer
from armjit.layers.activation import Activation
from armjit.layers.boundary import Input, Output
from armjit.layers.convolution import Convolution2d, DepthwiseConvolution2d
from armjit.layers.parameters import field_types
from armjit.layers.pooling import Pooling2d
from armjit.layers.runtime_parameters import RuntimeParameters
from armjit.layers.slicing import Concat, Splitter
from armjit.layers.window import Slide, split_layout
from armjit.tensors import Shape

Fields = dict[str, Any]

_PREAMBLE = """digraph Optimized {
    node [shape="record"];
    edge [fontsize=8 fontcolor="blue" fontname="arial-bold"];
"""
# Arm NN's names for parameters, where they are not ours in camel case.
_NAMES = {
    "layout": "DataLayout",
    "epsilon": "Eps",
    "mappings": "DimMappings",
    "Transpose.axes": "DimMappings",
    "Reshape.target": "TargetShape",
    "Mean.axes": "Axis",
    "Pad.padding": "PadList",
    "Pad.value": "PadValue",
    "Pad.mode": "PaddingMode",
    "Normalization.size": "NormSize",
    "Normalization.channel_type": "NormChannelType",
    "Normalization.method": "NormMethodType",
    "FullyConnected.transpose_weights": "TransposeWeightMatrix",
}
_IMPLIED_FUNCTION = (
    "Addition",
    "Subtraction",
    "Multiplication",
    "Division",
    "Maximum",
    "Minimum",
    "Floor",
    "Mean",
)
_LONGEST_STRING = 2000
"""Graphviz refuses a quoted string of over 16 kB, but joins shorter ones."""


def to_dot(graph: Graph) -> str:
    layers, lines = _by_depth(graph), []
    for layer in layers:
        fields = _fields(layer) | {"Guid": layer.guid} | ({"LayerName": layer.name} if layer.name else {})
        fields |= {"LayerType": layer.type, "BackendID": layer.backend or "Unknown"}
        label = ["{", *_escaped(layer.type), "|"]
        for key, value in fields.items():
            label += [*_escaped(f"{key} : {_text(value)}"), "\\l"]
        label.append("}")
        pieces = ("".join(label[i : i + _LONGEST_STRING]) for i in range(0, len(label), _LONGEST_STRING))
        quoted = " + ".join(f'"{piece}"' for piece in pieces)
        lines.append(f"    {layer.guid} [label={quoted}];\n")
    for layer in layers:
        for tensor in layer.inputs:
            lines.append(f"    {tensor.producer.guid} -> {layer.guid} [label=< {_shape(tensor.shape)} >];\n")
    return f"{_PREAMBLE}{''.join(lines)}}}\n"


def _by_depth(graph: Graph) -> list[Layer]:
    depths: dict[Layer, int] = {}
    for layer in graph.layers:
        below = max((depths[tensor.producer] for tensor in layer.inputs), default=0)
        operation = layer.operation
        depths[layer] = (
            0 if isinstance(operation, Input) else len(graph) if isinstance(operation, Output) else below + 1
        )
    return sorted(depths, key=depths.__getitem__)


def _escaped(text: str) -> Iterator[str]:
    """Each character as a record's label must spell it, to show as itself."""
    for previous, character in zip(f" {text}", text, strict=False):
        if not character.isprintable():
            yield ascii(character)[1:-1].replace("\\", "\\\\")
        elif character in '\\"{}|<>' or character == previous == " ":
            yield f"\\{character}"
        else:
            yield "&amp;" if character == "&" else character


def _shape(shape: Shape) -> str:
    return "[...]" if shape is None else f"[{','.join('?' if n is None else str(n) for n in shape)}]"


def _text(value: Any) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, tuple):
        return f"({','.join(map(_text, value))})"
    if isinstance(value, Graph):
        return f"{len(value)} layers"
    return f"{value:.6f}" if isinstance(value, float) else str(value)


def _fields(layer: Layer) -> Fields:
    operation = layer.operation
    static = all(tensor.info.is_static for tensor in (*layer.inputs, *layer.outputs))
    if isinstance(operation, Activation):
        fields = _activation(operation)
    elif static and isinstance(operation, Convolution2d | DepthwiseConvolution2d):
        fields = _convolution(layer, operation)
    elif static and isinstance(operation, Pooling2d) and operation.spatial_axes == 2:
        fields = _pooling(layer, operation)
    elif static and isinstance(operation, Concat | Splitter):
        fields = _views(layer, operation)
    else:
        fields = _plain(layer)
    return fields | ({"FusedActivation": layer.activation.function} if layer.activation else {})


def _plain(layer: Layer) -> Fields:
    operation = layer.operation
    if isinstance(operation, RuntimeParameters):
        return {"LateParameters": operation.fields}
    fields = {}
    for name, hint in field_types(type(operation)).items():
        value = getattr(operation, name)
        if value is not None and not (name == "function" and layer.type in _IMPLIED_FUNCTION):
            usual = _NAMES.get(name) or re.sub(r"(?:^|_)(.)", lambda found: found[1].upper(), name)
            fields[_NAMES.get(f"{layer.type}.{name}", usual)] = float(value) if hint is float else value
    return fields


def _activation(operation: Activation) -> Fields:
    a, b = operation.coefficients
    return {"Function": operation.function, "A": a, "B": b}


def _padding(rows: Slide, columns: Slide) -> Fields:
    return {"Padding(T,L,B,R)": (rows.before, columns.before, rows.after, columns.after)}


def _convolution(layer: Layer, operation: Convolution2d | DepthwiseConvolution2d) -> Fields:
    _, sizes, channels = split_layout(layer.inputs[0].info.dims, operation.layout)
    filters, height, width, _ = (layer.inputs[1].info.dims[axis] for axis in operation.weight_axes())
    fields: Fields = {"FilterWidth": width, "FilterHeight": height}
    if isinstance(operation, DepthwiseConvolution2d):
        fields |= {"DepthMultiplier": filters // channels, "InputChannels": channels}
    else:
        fields = (
            {"OutputChannels": filters}
            | fields
            | ({"Groups": operation.groups} if operation.groups > 1 else {})
        )
    return {
        **fields,
        **_padding(*operation.slides(sizes, (height, width))),
        "Stride(X,Y)": operation.stride[::-1],
        "Dilation(X,Y)": operation.dilation[::-1],
        "BiasEnabled": len(layer.inputs) == 3,
        "DataLayout": operation.layout,
    }


def _pooling(layer: Layer, operation: Pooling2d) -> Fields:
    rows, columns = operation.slides(split_layout(layer.inputs[0].info.dims, operation.layout)[1])
    return {
        "Type": operation.function,
        **_padding(rows, columns),
        "(Width,Height)": (columns.kernel, rows.kernel),
        "Stride(X,Y)": (columns.stride, rows.stride),
        "OutputShapeRounding": "Ceiling" if operation.ceiling else "Floor",
        "PaddingMethod": "IgnoreValue" if operation.count_padding else "Exclude",
        "DataLayout": operation.layout,
    }


def _views(layer: Layer, operation: Concat | Splitter) -> Fields:
    parts = [t.info.dims for t in (layer.inputs if isinstance(operation, Concat) else layer.outputs)]
    axis, fields = operation.axis % len(parts[0]), {}
    if isinstance(operation, Splitter):
        fields = {f"ViewSizes#{i}": _shape(part) for i, part in enumerate(parts)}
    fields["ConcatAxis"] = str(axis)
    origin = [0] * len(parts[0])
    for i, part in enumerate(parts):
        fields[f"MergeTo#{i}"] = _shape(tuple(origin))
        origin[axis] += part[axis]
    return fields
