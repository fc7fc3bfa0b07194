"""Examples that download a model."""

import re

import pytest

from armjit.errors import FileAccessError
from armjit.sources import Source


def skip_if_out_of_reach(code):
    downloads = re.findall(r'hf_hub_download\("([^"]+)", "([^"]+)"\)', code)
    for address in [*re.findall(r'"(hf://[^"]+)"', code), *(f"hf://{'/'.join(each)}" for each in downloads)]:
        try:
            Source(address)
        except FileAccessError as error:
            pytest.skip(str(error))
