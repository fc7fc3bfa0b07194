"""Examples that download a model."""

import re

import pytest

from armjit.errors import FileAccessError
from armjit.sources import Source


def skip_if_out_of_reach(code):
    for address in re.findall(r'"(hf://[^"]+)"', code):
        try:
            Source(address)
        except FileAccessError as error:
            pytest.skip(str(error))
