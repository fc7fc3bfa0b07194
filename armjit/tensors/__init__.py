"""Data types, tensor descriptions, quantization and permutations."""

from armjit.tensors.data_type import Array, DataType
from armjit.tensors.info import MAX_RANK, Dims, Shape, TensorInfo, check_size, swizzle
from armjit.tensors.permutation import check_permutation, inverse
from armjit.tensors.quantization import Quantization

__all__ = [
    "MAX_RANK",
    "Array",
    "DataType",
    "Dims",
    "Quantization",
    "Shape",
    "TensorInfo",
    "check_permutation",
    "check_size",
    "inverse",
    "swizzle",
]
