from tests.fuzzing.campaign import GOOD
from tests.isolation import outcomes


def test_a_mutated_model_gives_a_result_or_an_armjit_error():
    found = dict(outcomes("tests.fuzzing.campaign", range(240), backends=["CpuAcc", "CpuRef"]))
    assert {seed: outcome for seed, outcome in found.items() if outcome not in GOOD} == {}
    # Mutants that all fail in the parser, or that all work, would show little.
    assert set(found.values()) == set(GOOD)


def test_the_fuzzer_notices_a_crash_a_hang_and_foreign_errors():
    found = [outcome.split()[0] for _, outcome in outcomes("tests.fuzzing.faults", range(4))]
    assert found == ["crash", "hang", "KeyError", "MemoryError"]
