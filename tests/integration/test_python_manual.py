"""The examples of docs/python.md print what their comments say."""

import re
import subprocess
import sys

from python_package import FOLDER

from support import ROOT
from support.daemon import PATIENCE


def test_the_examples_in_order(start_daemon, minilm, tmp_path):
    daemon = start_daemon()  # They leave a name behind.
    page = (ROOT / "docs" / "python.md").read_text()
    script = "\n".join(re.findall(r"^```python\n(.*?)^```", page, re.DOTALL | re.MULTILINE))
    (tmp_path / "examples.py").write_text(script)
    (tmp_path / "minilm.onnx").symlink_to(minilm)
    env = {**daemon.env, "PYTHONPATH": str(FOLDER)}
    printed = subprocess.check_output(
        [sys.executable, "examples.py"], cwd=tmp_path, env=env, text=True, timeout=PATIENCE
    )
    promised = re.findall(r"^ *print\(.*\)  # (.*)$", script, re.MULTILINE)
    assert promised
    assert printed.splitlines() == promised
