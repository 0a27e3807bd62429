"""The Python examples of the manual print what their comments say."""

import re
import subprocess
import sys

import pytest
from manual import PAGES, examples, name_of

from support.build import is_sanitized
from support.daemon import PATIENCE
from tools.binding.staging import stage

pytestmark = pytest.mark.skipif(is_sanitized(), reason="Python cannot load sanitized libraries")

# `./dev ray-check` runs those of ray.md, and test_cld_exec.py that of onnxruntime.md.
ELSEWHERE = ("ray.md", "onnxruntime.md")
WITH_PYTHON = [page for page in PAGES if examples(page, "python") and page.name not in ELSEWHERE]


@pytest.mark.parametrize("page", WITH_PYTHON, ids=name_of)
def test_the_examples_of_a_page_in_order(page, start_daemon, minilm, tmp_path):
    daemon = start_daemon()  # Not the shared daemon: the examples leave a published name.
    script = "\n".join(examples(page, "python"))
    (tmp_path / "examples.py").write_text(script)
    (tmp_path / "minilm.onnx").symlink_to(minilm)
    env = {**daemon.env, "PYTHONPATH": str(stage())}
    printed = subprocess.check_output(
        [sys.executable, "examples.py"], cwd=tmp_path, env=env, text=True, timeout=PATIENCE
    )
    promised = re.findall(r"^ *print\(.*\)  # (.*)$", script, re.MULTILINE)
    assert promised
    assert printed.splitlines() == promised
