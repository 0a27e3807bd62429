"""The kernels keep to OpenCL C 1.2 where a driver at hand would let more pass."""

import re

from support import ROOT


def test_no_macro_is_variadic():
    """NVIDIA's driver 550 refuses them."""
    files = list((ROOT / "kernels").rglob("*.cl"))
    assert files
    variadic = re.compile(r"#define \w+\([^)]*\.\.\.")
    assert [file.name for file in files if variadic.search(file.read_text())] == []
