"""Settings for the properties. docs/testing.md describes the variables that are read here."""

import os

import pytest
from hypothesis import HealthCheck, settings

from tests.conftest import temporary_cache  # noqa: F401

settings.register_profile(
    "quick",
    max_examples=25,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.register_profile("long", settings.get_profile("quick"), max_examples=1000)
settings.load_profile(os.environ.get("ARMJIT_TEST_PROFILE", "quick"))


def pytest_generate_tests(metafunc):
    """Runs a test that takes `instruction_set` once for each chosen one."""
    if "instruction_set" in metafunc.fixturenames:
        metafunc.parametrize("instruction_set", _chosen_instruction_sets())


@pytest.fixture(scope="session")
def instruction_sets():
    """The chosen instruction sets, for a test that spreads its examples over them."""
    return _chosen_instruction_sets()


def _chosen_instruction_sets():
    from armjit.backends.cpu_acc.host import available

    chosen = os.environ.get("ARMJIT_TEST_INSTRUCTION_SETS")
    return chosen.split(",") if chosen else available()
