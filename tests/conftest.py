"""Fixtures and settings for all the tests."""

import os
from pathlib import Path

import pytest

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

MODELS = Path(__file__).resolve().parents[2] / "shared" / "models"


posix_only = pytest.mark.skipif(os.name != "posix", reason="it needs fork, links or permission bits")


def _finder(folder):
    def find(name):
        # A model may be named without its suffix.
        matches = [*folder.glob(name), *folder.glob(f"{name}.*")]
        if not matches:
            pytest.skip(f"{name} is not in {folder}")
        return matches[0]

    return find


@pytest.fixture(scope="session")
def shared_model():
    """A function from the name of a real model to its path. It skips the test if there is none."""
    return _finder(MODELS)


@pytest.fixture(scope="session")
def shared_input():
    """A function from the name of a real input to its path. It skips the test if there is none."""
    return _finder(MODELS / "inputs")


@pytest.fixture(scope="session", autouse=True)
def temporary_cache(tmp_path_factory):
    """Keeps compiled code out of the user's own cache, unless they chose a folder for it."""
    if "ARMJIT_CACHE_DIR" not in os.environ:
        os.environ["ARMJIT_CACHE_DIR"] = str(tmp_path_factory.mktemp("cache"))
