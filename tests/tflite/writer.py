"""Writes small .tflite models, with LiteRT's own copy of the schema."""

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

ABSENT = -1
SAME, VALID = 0, 1
RELU, RELU_N1_TO_1, RELU6, TANH = 1, 2, 3, 4


def tensor_type(dtype):
    return getattr(schema.TensorType, dtype if isinstance(dtype, str) else np.dtype(dtype).name.upper())


def _fields(record, **fields):
    for key, value in fields.items():
        assert hasattr(record, key), f"{type(record).__name__} has no field {key}"
        setattr(record, key, value)
    return record


def options(kind, **fields):
    """A table of builtin options, such as options("Softmax", beta=1.0)."""
    return _fields(getattr(schema, f"{kind}OptionsT")(), **fields)


class Graph:
    """A subgraph. Tensors are their indices, and a quantization is (scales, zero points[, axis])."""

    def __init__(self, model):
        self.model, self.index = model, len(model.record.subgraphs)
        self.record = _fields(schema.SubGraphT(), tensors=[], inputs=[], outputs=[], operators=[])
        model.record.subgraphs.append(self.record)

    def __getitem__(self, index):
        return self.record.tensors[index]

    def tensor(self, shape=(), dtype=np.float32, quantization=None, name=None, **fields):
        index = len(self.record.tensors)
        tensor = _fields(schema.TensorT(), shape=list(shape), type=tensor_type(dtype), **fields)
        tensor.name = f"t{self.index}_{index}" if name is None else name
        if quantization:
            scales, zeros, *axis = quantization
            scales, zeros = np.broadcast_arrays(np.ravel(scales), np.ravel(zeros))
            tensor.quantization = _fields(
                schema.QuantizationParametersT(),
                scale=scales.tolist(),
                zeroPoint=zeros.tolist(),
                quantizedDimension=axis[0] if axis else 0,
            )
        self.record.tensors.append(tensor)
        return index

    def input(self, *description, **fields):
        self.record.inputs.append(self.tensor(*description, **fields))
        return self.record.inputs[-1]

    def fed(self, array, quantization=None, **fields):
        """An input, which the model's `feed` gives this array."""
        array = np.asarray(array)
        index = self.input(array.shape, array.dtype, quantization, **fields)
        self.model.feed[self[index].name] = array
        return index

    def constant(self, value, quantization=None, shape=None, dtype=None, **fields):
        """Python numbers become int32 or float32. `shape` and `dtype` override what the tensor says."""
        array = np.asarray(value)
        if not isinstance(value, np.ndarray | np.generic):
            array = array.astype({"i": np.int32, "f": np.float32, "b": bool}[array.dtype.kind])
        buffers = self.model.record.buffers
        buffers.append(_fields(schema.BufferT(), data=np.frombuffer(array.tobytes(), np.uint8)))
        shape = array.shape if shape is None else shape
        return self.tensor(shape, dtype or array.dtype, quantization, buffer=len(buffers) - 1, **fields)

    def like(self, index, shape=None):
        """A new tensor with the type and quantization of another."""
        twin = self.tensor(self[index].shape if shape is None else shape)
        self[twin].type, self[twin].quantization = self[index].type, self[index].quantization
        return twin

    def operator(self, name, inputs, outputs=None, table=None, **fields):
        """Inputs that are no Python ints become constants. The default output is like the first input."""
        inputs = [x if type(x) is int else self.constant(x) for x in inputs]
        outputs = self.like(inputs[0]) if outputs is None else outputs
        listed = [outputs] if isinstance(outputs, int) else outputs
        operator = _fields(schema.OperatorT(), inputs=inputs, outputs=listed, **fields)
        operator.opcodeIndex = self.model.code(name)
        if table is not None:
            kind = type(table).__name__.removesuffix("T")
            if hasattr(schema.BuiltinOptions, kind):
                operator.builtinOptionsType, operator.builtinOptions = (
                    getattr(schema.BuiltinOptions, kind),
                    table,
                )
            else:
                operator.builtinOptions2Type = getattr(schema.BuiltinOptions2, kind)
                operator.builtinOptions2 = table
        self.record.operators.append(operator)
        return outputs

    def output(self, *indices):
        self.record.outputs += indices
        return self.model

    def signature(self, key, inputs, outputs):
        ends = [
            [_fields(schema.TensorMapT(), name=name, tensorIndex=index) for name, index in side.items()]
            for side in (inputs, outputs)
        ]
        signature = _fields(schema.SignatureDefT(), signatureKey=key, inputs=ends[0], outputs=ends[1])
        self.model.record.signatureDefs.append(_fields(signature, subgraphIndex=self.index))


class Model:
    def __init__(self):
        self.record = _fields(
            schema.ModelT(),
            version=3,
            operatorCodes=[],
            subgraphs=[],
            signatureDefs=[],
            buffers=[schema.BufferT()],
        )
        self.feed = {}

    def code(self, name):
        """A name that is no builtin's is a custom operator's."""
        number = getattr(schema.BuiltinOperator, name, schema.BuiltinOperator.CUSTOM)
        code = _fields(schema.OperatorCodeT(), builtinCode=number, deprecatedBuiltinCode=min(number, 127))
        code.version = 2 if name == "BROADCAST_TO" else 1  # LiteRT has no first version of it
        if number == schema.BuiltinOperator.CUSTOM:
            code.customCode = name
        self.record.operatorCodes.append(code)
        return len(self.record.operatorCodes) - 1

    def bytes(self):
        builder = flatbuffers.Builder()
        builder.Finish(self.record.Pack(builder), b"TFL3")
        return bytes(builder.Output())


def new_graph():
    """The main subgraph of a new model."""
    return Graph(Model())


def sample_models(seed=0):
    """The bytes of a small valid model for each recipe. Together they use nearly every operator."""
    from tests.tflite.recipes import RECIPES

    return [recipe(new_graph(), np.random.default_rng(seed)).bytes() for recipe in RECIPES.values()]
