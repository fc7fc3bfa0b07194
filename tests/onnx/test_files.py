"""Files as exporters write them, and as they get damaged."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import armjit
from armjit import errors
from tests.onnx.models import Case, assert_agree, floats, run, run_peer
from tests.onnx.samples import NETWORKS, X

WEIGHTS = floats(4, 2)
PRODUCT = Case("m = MatMul(x, w) y = Relu(m)", X, {"w": WEIGHTS})


def assert_is_product(source):
    source = source.SerializeToString() if isinstance(source, onnx.ModelProto) else source
    assert_agree(run(source, X), [np.maximum(X["x"] @ WEIGHTS, 0)])


def read(model):
    return armjit.read(model.SerializeToString())


def with_functions(nodes, *functions):
    model = Case(nodes, X).proto()
    model.opset_import.append(helper.make_opsetid("local", 1))
    header = '<domain: "local", opset_import: ["": 21, "local": 1]>'
    model.functions.extend(onnx.parser.parse_function(header + function) for function in functions)
    return model


def test_symbolic_height_and_width_run_at_two_sizes():
    case = NETWORKS["classifier"]
    data = case.data("symbolic")
    model = armjit.compile(data, backends=["CpuRef"])
    assert model.network.declared_shapes["x"] == ("x0", "x1", "x2", "x3")
    for x in (floats(1, 4, 5, 6), floats(3, 4, 9, 2)):
        assert_agree([model(x)], run_peer(data, {"x": x}))


def test_a_batch_that_cannot_change_names_the_layer():
    model = Case("[squash] y = Reshape(x, s)", {"x": floats(1, 2, 2)}, {"s": [1, 4]}).data("symbolic")
    with pytest.raises(armjit.ArmjitError, match="squash"):
        run(model, {"x": floats(3, 2, 2)})


def test_empty_results():
    nothing = {"x": np.zeros((2, 3), bool)}
    assert run(Case("y = NonZero(x)", nothing).data(), nothing)[0].shape == (2, 0)
    case = NETWORKS["detector"]
    nodes = case.nodes + " i = Gather<axis=1>(y, two) b = Gather<axis=1>(x, i) z = Flatten(b)"
    case = Case(nodes, case.feeds, case.constants | {"least": [99.0], "two": 2}, outputs="y z")
    assert [y.shape for y in run(case.data(), case.feeds)] == [(0, 3), (2, 0)]


def test_an_index_out_of_range_is_an_error():
    feeds = {"x": np.int64([0, 4])}
    with pytest.raises(errors.IndexOutOfRangeError):
        run(Case("y = Gather(w, x)", feeds, {"w": WEIGHTS}).data(), feeds)


def test_an_ir_version_above_the_newest():
    model = PRODUCT.proto()
    model.ir_version = onnx.IR_VERSION + 1
    assert_is_product(model)


def test_initializers_listed_as_inputs_are_none():
    model = PRODUCT.proto()
    model.graph.input.insert(0, helper.make_tensor_value_info("w", TensorProto.FLOAT, WEIGHTS.shape))
    assert [layer.name for layer in read(model).input_layers] == ["x"]
    assert_is_product(model)


def test_weights_in_typed_fields_of_a_constant_node():
    model = Case(PRODUCT.nodes, X).proto()
    value = helper.make_tensor("", TensorProto.FLOAT, WEIGHTS.shape, WEIGHTS.ravel().tolist())
    model.graph.node.insert(0, helper.make_node("Constant", [], ["w"], value=value))
    assert_is_product(model)


@pytest.mark.parametrize("indices", [np.arange(8), np.argwhere(WEIGHTS)])
def test_sparse_weights(indices):
    model = Case(PRODUCT.nodes, X).proto()
    parts = numpy_helper.from_array(WEIGHTS.ravel()[::-1], "w"), numpy_helper.from_array(indices[::-1])
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(*parts, WEIGHTS.shape))
    assert_is_product(model)


def test_extents_of_minus_one_or_a_question_mark_are_free():
    model = PRODUCT.proto()
    first, second, _ = model.graph.input[0].type.tensor_type.shape.dim
    first.dim_value, second.dim_param = -1, "?"
    assert armjit.compile(model.SerializeToString()).inputs[0].shape == (None, None, 4)
    assert_is_product(model)


def test_nodes_out_of_order():
    assert_is_product(Case("y = Relu(n) n = Identity(m) m = MatMul(x, w)", X, {"w": WEIGHTS}).data())


def test_an_input_or_a_weight_may_be_an_output():
    case = Case("y = Identity(x)", X, {"w": WEIGHTS}, outputs="y x w")
    assert_agree(run(case.data(), X), [X["x"], X["x"], WEIGHTS])


def test_layers_and_tensors_have_the_names_in_the_file():
    network = armjit.read(Case("[first] m = Conv(x, w) y = Relu(m)", X, {"w": floats(2, 3, 1)}).data())
    named = {layer.name: layer.outputs[0].name for layer in network.layers if layer.outputs}
    assert (named["first"], named["y"]) == ("m", "y")


def test_four_bit_weights_are_only_dequantized():
    model = Case("y = DequantizeLinear<axis=0, block_size=2>(w, s)", {}, {"s": [0.5, 2.0]}).proto()
    model.graph.initializer.append(helper.make_tensor("w", TensorProto.INT4, [3], [-8, 7, 1]))
    assert_agree(run(model.SerializeToString(), {}), [np.float32([-4, 3.5, 2])])
    model.graph.node[0].CopyFrom(helper.make_node("QuantizeLinear", ["s", "s", "w"], ["y"]))
    with pytest.raises(errors.UnsupportedError, match="4-bit"):
        read(model)


def test_functions_take_attributes_and_defaults():
    model = with_functions(
        "t = local.Outer<slope=0.5>(x) y = local.Inner(t)",
        "Outer<slope>(a) => (b) { t = local.Inner<alpha: float = @slope>(a) b = Add(t, a) }",
        "Inner<alpha: float = 0.25>(a) => (t) { t = LeakyRelu<alpha: float = @alpha>(a) }",
    )
    assert_agree(run(model.SerializeToString(), X), [np.where(X["x"] < 0, X["x"] * 1.5 / 4, X["x"] * 2)])


def test_a_function_that_calls_itself():
    with pytest.raises(errors.LimitError, match="calls itself"):
        read(with_functions("y = local.Again(x)", "Again(a) => (b) { b = local.Again(a) }"))


def test_functions_that_expand_without_bound():
    doubling = [f"F{i}(a) => (c) {{ b = local.F{i + 1}(a) c = local.F{i + 1}(b) }}" for i in range(30)]
    with pytest.raises(errors.LimitError, match=r"limits\.layers"):
        read(with_functions("y = local.F0(x)", *doubling, "F30(a) => (b) { b = Identity(a) }"))


def test_graphs_nest_only_so_deep(monkeypatch):
    monkeypatch.setattr(armjit.limits, "nesting", 0)
    with pytest.raises(errors.LimitError, match=r"limits\.nesting"):
        armjit.read(NETWORKS["branches"].data())


def test_a_long_chain_in_reverse_order():
    nodes = " ".join(f"t{i} = Neg(t{i + 1})" for i in range(2000))
    assert len(armjit.read(Case(nodes + " t2000 = Abs(x)", X, outputs="t0").data())) == 2003


def test_all_that_is_not_implemented_is_in_one_error():
    model = with_functions(
        """a = Frobnicate(x) b = Pad<mode="mirror">(a, x) c = Relu<leak=1>(b) d = acme.Op(c) e = local.F(d)
        y = If(e) <then_branch = t () => (float p) { p = Hidden(x) }, else_branch = f () => (float x) {}>""",
        "F(a) => (b) { b = Buried(a) }",
    )
    with pytest.raises(errors.UnsupportedError) as caught:
        read(model)
    for name in (
        "Frobnicate",
        "Pad with mode='mirror'",
        "Relu with attribute leak",
        "acme.Op",
        "Hidden",
        "Buried",
    ):
        assert name in str(caught.value)


@pytest.mark.parametrize(
    ("case", "words"),
    [
        (Case("y = Relu(x)", X, opset=6), "opset 6"),
        (Case("y = Relu(x)", X, opset=onnx.defs.onnx_opset_version() + 1), "upgrade"),
        (Case("y = Cast<to=8>(x)", X), "STRING"),
        (Case("y = Dropout(x, r, t)", X, {"r": 0.5, "t": True}), "training_mode"),
        (Case("y, m = BatchNormalization(x, g, g, g, g)", X, {"g": floats(3)}, 9), "training"),
        (Case("y = Optional(x)", X), "Optional"),
        (Case("y = RandomNormalLike<seed=1.0>(x)", X), "seed"),
        (Case("y = Mish<beta=2.0>(x)", X), "Mish with attribute beta"),
        (Case('y = Swish<alpha=2.0>(x) z = GeGLU<approximate="other">(x, x)', X, opset=29), "approximate"),
    ],
)
def test_refusals(case, words):
    with pytest.raises(armjit.ArmjitError, match=words):
        armjit.read(case.data())


@pytest.mark.parametrize(
    ("nodes", "words"),
    [
        ("y = Relu(ghost)", "ghost"),
        ("a = Relu(y) y = Relu(a)", "depends on itself"),
        ("y = Relu(x) y = Abs(x)", "defined twice"),
        ("z = Relu(x)", "'y'"),
        ("y = Add(x)", "missing"),
        ('y = Add("", x)', "missing"),
        ("y = Relu(x, x)", "at most"),
        ("y = Concat(x, x)", "axis"),
        ("y = Softmax<axis=1.5>(x)", "FLOAT"),
        ("y = Softmax<axis=3>(x)", "axis 3"),
        ("y = Reshape(x, x)", "integers"),
        ("y = Transpose<perm=[0,0,1]>(x)", "permutation"),
        ("y = MaxPool<kernel_shape=[2], strides=[0]>(x)", "stride"),
        ("y = MaxPool<kernel_shape=[2], pads=[1]>(x)", "pads"),
        ("y = Conv<kernel_shape=[3]>(x, x)", "kernel_shape"),
        ('y = Einsum<equation="ij->k">(x)', "ij"),
        ("y = Cast<to=99>(x)", "99"),
        ("y = LRN<size=0>(x)", "LRN"),
        ("s = Constant<value_ints=[1000000, 1000000]>() y = ConstantOfShape(s)", "tensor_bytes"),
    ],
)
def test_a_malformed_graph_says_what_is_wrong(nodes, words):
    with pytest.raises(armjit.ArmjitError, match=words):
        armjit.read(Case(nodes, X).data())


@pytest.mark.parametrize("dims", [[4, 3], [-4, -2], [2**40, 2**40]])
def test_weights_that_do_not_fit_their_shape(dims):
    model = PRODUCT.proto()
    model.graph.initializer[0].dims[:] = dims
    with pytest.raises(armjit.ArmjitError):
        read(model)


def test_a_file_that_is_cut_anywhere():
    model = PRODUCT.proto()
    del model.opset_import[1:]
    data = model.SerializeToString()
    for length in range(len(data)):
        with pytest.raises(errors.ModelFormatError):
            armjit.read(data[:length])


def save_external(folder, location="weights.bin", **entries):
    """The model, which says that its weights are at `location`."""
    model = PRODUCT.proto()
    weights = model.graph.initializer[0]
    weights.ClearField("raw_data")
    weights.data_location = TensorProto.EXTERNAL
    for key, value in {"location": location, **entries}.items():
        weights.external_data.add(key=key, value=str(value))
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    return folder / "model.onnx"


def test_external_data_at_an_odd_offset(tmp_path):
    (tmp_path / "weights.bin").write_bytes(b"abc" + WEIGHTS.tobytes() + b"more")
    path = save_external(tmp_path, offset=3, length=WEIGHTS.nbytes)
    assert_is_product(path)


def test_changed_external_data_is_noticed(tmp_path):
    path = save_external(tmp_path)
    for weights in (WEIGHTS, -WEIGHTS):
        weights.tofile(tmp_path / "weights.bin")
        assert_agree([armjit.compile(path)(X["x"])], [np.maximum(X["x"] @ weights, 0)])


def test_external_data_in_a_hub_cache(tmp_path):
    blobs, snapshot = tmp_path / "blobs", tmp_path / "snapshots" / "revision" / "onnx"
    snapshot.mkdir(parents=True)
    (snapshot / "model.onnx").symlink_to(save_external(blobs))
    WEIGHTS.tofile(blobs / "digest")
    (snapshot / "weights.bin").symlink_to("../../../blobs/digest")
    assert_is_product(snapshot / "model.onnx")


@pytest.mark.parametrize("location", ["../private.bin", "{}/private.bin", "link.bin"])
def test_external_data_stays_in_the_folder(tmp_path, location):
    WEIGHTS.tofile(tmp_path / "private.bin")
    path = save_external(tmp_path / "model", location.format(tmp_path))
    (tmp_path / "model" / "link.bin").symlink_to(tmp_path / "private.bin")
    with pytest.raises(errors.ModelFormatError, match="outside"):
        armjit.read(path)


@pytest.mark.parametrize("entries", [{"offset": 1}, {"offset": -1}, {"length": 8}, {"offset": "first"}])
def test_external_data_of_the_wrong_size(tmp_path, entries):
    WEIGHTS.tofile(tmp_path / "weights.bin")
    with pytest.raises(errors.ModelFormatError, match="'w'"):
        armjit.read(save_external(tmp_path, **entries))


def test_external_data_that_is_not_there(tmp_path):
    path = save_external(tmp_path)
    with pytest.raises(FileNotFoundError, match=r"weights\.bin"):
        armjit.read(path)
    with pytest.raises(errors.FileAccessError, match="path"):
        armjit.read(path.read_bytes())
