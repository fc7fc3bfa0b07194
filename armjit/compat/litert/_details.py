"""Tensors and operators, described in LiteRT's dicts."""

from typing import Any

import numpy as np

from armjit.readers.tflite.file import ABSENT, Subgraph, TensorRecord
from armjit.readers.tflite.tensors import DATA_TYPES
from armjit.tensors import Dims

Details = dict[str, Any]


def _scalar_type(record: TensorRecord) -> type:
    return DATA_TYPES[record.type].dtype.type if record.type in DATA_TYPES else np.object_


def tensor_details(record: TensorRecord, index: int, shape: Dims) -> Details:
    single = record.scales.size == 1 and record.zero_points.size == 1
    return {
        "name": record.name,
        "index": index,
        "shape": np.array(shape, np.int32),
        "shape_signature": np.array(record.signature if -1 in record.signature else shape, np.int32),
        "dtype": _scalar_type(record),
        "quantization": (record.scales.item(), record.zero_points.item()) if single else (0.0, 0),
        "quantization_parameters": {
            "scales": record.scales.astype(np.float32),
            "zero_points": record.zero_points.astype(np.int32),
            "quantized_dimension": record.quantized_axis,
            "block_size": 0,
        },
        "sparsity_parameters": {},
    }


def operator_details(subgraph: Subgraph, index: int) -> Details:
    record = subgraph.operators[index]
    return {
        "index": index,
        "op_name": record.custom_code or record.name,
        "inputs": np.array(record.inputs, np.int32),
        "outputs": np.array(record.outputs, np.int32),
        "operand_types": [_scalar_type(subgraph.tensors[i]) for i in record.inputs if i != ABSENT],
        "result_types": [_scalar_type(subgraph.tensors[i]) for i in record.outputs],
    }
