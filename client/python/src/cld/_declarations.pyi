# The build writes this module, with declare.py.
from typing import Any

ffi: Any
