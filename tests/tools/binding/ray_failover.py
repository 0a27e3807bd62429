"""Runs the Ray example on two nodes, kills one daemon midway, and checks every row.

It needs requirements/ray.txt, and so has a command of its own: `./dev ray-check`.
"""

import json
import os
import re
import runpy
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer

from support import ROOT, find_program, wait_until
from support.daemon import PATIENCE
from support.inference import Array
from support.models import fetch_minilm
from tools.binding.staging import PACKAGE, stage
from tools.models.judge import open_session

EXAMPLES = PACKAGE / "examples"
ROWS = 400
BATCHES_BEFORE_THE_KILL = 5
TOLERANCE = 1e-4  # The embeddings have length 1.


def corpus() -> list[str]:
    """Texts that all differ, so that no row can pass for another."""
    words = (ROOT / "docs" / "internals" / "compiler.md").read_text().split()
    generator = np.random.default_rng(0)
    return [" ".join(generator.choice(words, 10 + row % 40)) for row in range(ROWS)]


def expected_embeddings(folder: Path, texts: list[str]) -> Array:
    session = open_session(folder / "onnx" / "model.onnx")
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json")).compile()
    means = []
    for text in texts:
        ids = np.array([tokenizer.encode(text, padding=None).ids], np.int64)
        feeds = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
        means.append(session.run(None, feeds)[0][0].mean(0))
    return np.array([mean / np.linalg.norm(mean) for mean in means])


def batches_done(socket: Path) -> int:
    env = {**os.environ, "CLD_SOCKET": str(socket)}
    status = json.loads(subprocess.check_output(["cldctl", "status", "--json"], env=env))
    return int(status["workers"][0]["jobs"])


def check_manual(model: Path) -> None:
    """The page's example prints what its comment says."""
    page = (ROOT / "docs" / "guide" / "ray.md").read_text()
    (code,) = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    script = code.replace("/models/minilm.onnx", str(model))
    printed = subprocess.check_output([sys.executable, "-c", script], text=True, timeout=PATIENCE)
    if code.rpartition("# ")[2].strip() not in printed.splitlines():
        sys.exit(f"the manual's example printed: {printed}")


def check_giving_up(model: Path) -> None:
    """With no daemon left, a batch fails in the end, and says why."""
    script = f"import cld.ray, ray; ray.init(); cld.ray.Inference({str(model)!r}, patience=1)({{}})"
    command = [sys.executable, "-c", script]
    result = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE, check=False)
    if not result.returncode or "DisconnectedError: no cld daemon" not in result.stderr:
        sys.exit(f"with no daemon, a batch gave: {result.stderr}")


def main() -> None:
    os.environ["PYTHONPATH"] = str(stage())
    os.environ["PATH"] = f"{find_program('cld').parent}{os.pathsep}{os.environ['PATH']}"
    cluster = runpy.run_path(str(EXAMPLES / "local_cluster.py"))["cluster"]
    model, texts = fetch_minilm(), corpus()
    with tempfile.TemporaryDirectory() as name, cluster() as daemons:
        source, output = Path(name) / "corpus.txt", Path(name) / "embeddings.npy"
        source.write_text("\n\n".join(texts))
        survivor, victim = daemons
        job = subprocess.Popen([sys.executable, EXAMPLES / "embed.py", model, output, source])
        try:
            wait_until(
                lambda: job.poll() is not None or batches_done(victim) >= BATCHES_BEFORE_THE_KILL,
                "the second node to do some work",
            )
            before = [batches_done(socket) for socket in daemons]
            os.kill(daemons[victim], signal.SIGKILL)
            if job.wait(PATIENCE):
                sys.exit("the example failed")
        finally:
            job.kill()
        after = batches_done(survivor) - before[0]
        actual = np.load(output)
        check_manual(model / "onnx" / "model.onnx")
        os.kill(daemons[survivor], signal.SIGKILL)
        check_giving_up(model / "onnx" / "model.onnx")

    print(f"The daemons ran {before} batches before the kill, and the survivor {after} after it.")
    if before[1] < BATCHES_BEFORE_THE_KILL or after < BATCHES_BEFORE_THE_KILL:
        sys.exit("the kill did not come midway")
    if len(actual) != ROWS:
        sys.exit(f"{len(actual)} of {ROWS} rows came back")
    error = np.abs(actual - expected_embeddings(model, texts)).max()
    print(f"All {ROWS} rows came back, within {error:.1e} of ONNX Runtime's.")
    if not error <= TOLERANCE:
        sys.exit("that is too far")


if __name__ == "__main__":
    main()
