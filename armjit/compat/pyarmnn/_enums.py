"""PyArmNN's enumerations, with Arm NN's numbers."""

from armjit.compat.pyarmnn._errors import ArmnnError

_MEMBERS = {
    "ActivationFunction": (
        "Sigmoid TanH Linear ReLu BoundedReLu SoftReLu LeakyReLu Abs Sqrt Square Elu HardSwish Gelu"
    ),
    "ArgMinMaxFunction": "Min Max",
    "ComparisonOperation": "Equal Greater GreaterOrEqual Less LessOrEqual NotEqual",
    "DataLayout": "- NCHW NHWC NDHWC NCDHW",
    "DataType": "Float16 Float32 QAsymmU8 Signed32 Boolean QSymmS16 - QSymmS8 QAsymmS8 BFloat16 Signed64",
    "LogicalBinaryOperation": "LogicalAnd LogicalOr",
    "MemorySource": "Undefined Malloc DmaBuf - DmaBufProtected",
    "NormalizationAlgorithmChannel": "Across Within",
    "NormalizationAlgorithmMethod": "LocalBrightness LocalContrast",
    "OutputShapeRounding": "Floor Ceiling",
    "PaddingMethod": "IgnoreValue Exclude",
    "PaddingMode": "Constant Reflect Symmetric",
    "PoolingAlgorithm": "Max Average L2",
    "ProfilingDetailsMethod": "Undefined DetailsWithEvents DetailsOnly",
    "ReduceOperation": "Sum Max Mean Min Prod",
    "ResizeMethod": "Bilinear NearestNeighbor",
    "ShapeInferenceMethod": "ValidateOnly InferAndValidate",
    "UnaryOperation": "Abs Exp Sqrt Rsqrt Neg LogicalNot Log Sin",
}

CONSTANTS = {
    f"{enumeration}_{member}": number
    for enumeration, members in _MEMBERS.items()
    for number, member in enumerate(members.split())
    if member != "-"
}


def member(enumeration: str, number: int) -> str:
    """The name for `number`, which is also armjit's."""
    for name in _MEMBERS[enumeration].split():
        if name != "-" and CONSTANTS[f"{enumeration}_{name}"] == number:
            return name
    raise ArmnnError(f"{number!r} is no {enumeration}; use one of the constants {enumeration}_...")
