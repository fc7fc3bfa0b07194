"""The layer types as a whole: their names are promises, and the manual lists them."""

import json
import pydoc
from pathlib import Path

from armjit import Network
from armjit.graph.builders import builder_methods
from armjit.layers import layer_types
from armjit.layers.parameters import field_types
from tests.layers import builder_types, support_table

ARM_NN = """
Activation Addition ArgMinMax BatchMatMul BatchNormalization BatchToSpaceNd BroadcastTo Cast ChannelShuffle
Comparison Concat Constant ConvertFp16ToFp32 ConvertFp32ToFp16 Convolution2d Convolution3d Debug DepthToSpace
DepthwiseConvolution2d Dequantize DetectionPostProcess Division ElementwiseBinary ElementwiseUnary
FakeQuantization Fill Floor FullyConnected Fused Gather GatherNd Input InstanceNormalization L2Normalization
LogSoftmax LogicalBinary Lstm Map Maximum Mean MemCopy MemImport Merge Minimum Multiplication Normalization
Output Pad Permute Pooling2d Pooling3d PreCompiled Prelu QLstm Quantize QuantizedLstm Rank Reduce Reshape
Resize ReverseV2 ScatterNd Shape Slice Softmax SpaceToBatchNd SpaceToDepth Splitter Stack StandIn StridedSlice
Subtraction Switch Tile Transpose TransposeConvolution2d UnidirectionalSequenceLstm Unmap
"""


def test_all_78_types_of_arm_nn_exist():
    assert len(layer_types().keys() & ARM_NN.split()) == 78


def test_published_names_stay():
    """Saved files and users' scripts hold these. A type may only gain parameters, at the end."""
    published = json.loads(Path(__file__).with_name("published_names.json").read_text())
    for method, names in published.items():
        kind = builder_methods()[method]
        assert [kind.type, *field_types(kind)][: len(names.split())] == names.split()


def test_the_support_table_is_current():
    assert support_table.PAGE.read_text() == support_table.page(), "run python -m tests.layers.support_table"


def test_each_type_has_an_example_in_the_table():
    assert [name for name, *cells in support_table.support() if not any(cells)] == []


def test_the_signatures_for_editors_are_current():
    assert builder_types.STUB.read_text() == builder_types.stub(), "run python -m tests.layers.builder_types"


def test_help_shows_a_builder_method_s_signature():
    assert "softmax(self, x, /, axis=-1, beta=1.0, *, name=''" in pydoc.plaintext.document(Network)
