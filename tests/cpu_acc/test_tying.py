"""Embeddings that are also a product's weights are held once."""

import numpy as np
import pytest

import armjit


@pytest.mark.parametrize(("tokens", "exact_in"), [(None, "Float32"), (1, "Float16"), (None, "BFloat16")])
def test_a_tied_table_is_read_from_the_packed_weights(tokens, exact_in):
    table = np.random.default_rng(0).standard_normal((1001, 300)).astype(armjit.DataType[exact_in].dtype)
    wide, network = table.astype(np.float32), armjit.Network()
    rows = network.gather(network.constant(wide), network.input("ids", (tokens,), np.int64))
    network.output(rows, "rows")
    network.output(network.fully_connected(rows, wide.T.copy()), "scores")
    model = armjit.compile(network, ["CpuAcc"], checking=True)
    for ids in ([1000], [-1001], [0, 63, 64, 999, -2])[: 2 if tokens else 3]:
        got, scores = model(np.array(ids))
        np.testing.assert_array_equal(got, wide[ids])
        np.testing.assert_allclose(scores, wide[ids] @ wide.T, atol=1e-3)
    assert sum(x.nbytes for x in model.workloads[0]._executable.constants) < 1.2 * table.nbytes
    with pytest.raises(armjit.errors.IndexOutOfRangeError, match="1001"):
        model(np.array([1001]))
