"""Random graphs, exported and run from C, agree with CpuRef."""

import pytest
from hypothesis import settings

import armjit
from armjit.backends.cpu_acc import CpuAcc
from armjit.testing import compare_network, random_case
from properties.agreement import FOLDS_INTO_WEIGHTS
from tests.exporting import programs

SETS = {"host": [None, "portable"], "arm": ["neon", "neon-dot", "neon-i8mm"]}


@pytest.mark.parametrize("seed", range(settings().max_examples // 4))
def test_exported_graphs_agree_with_the_reference(seed, tmp_path):
    name, machine = (("host", programs.HOST), ("arm", programs.ARM))[seed % 2]
    target, instruction_set = programs.require(machine), SETS[name][seed // 2 % len(SETS[name])]
    case = random_case(
        seed,
        most_layers=8,
        backend=CpuAcc(armjit.backends.BackendOptions(1, instruction_set if target is None else None)),
    )
    armjit.export(
        case.network,
        tmp_path,
        target=target,
        instruction_set=instruction_set,
        disabled_passes=FOLDS_INTO_WEIGHTS,
    )
    wanted = list(armjit.compile(case.network, ["CpuRef"]).run(case.feeds).values())
    ((status, results),) = programs.run(programs.build(tmp_path, machine), [case.inputs], wanted)
    assert status == 0
    assert compare_network(case.network, case.inputs, results) is None, case.script()
