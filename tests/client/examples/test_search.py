"""The hello and search examples, and the private daemon that ./dev runs them against."""

import os
import re
import signal
import subprocess
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from tokenizers import Tokenizer

from support import ROOT, find_program, wait_until
from support.processes import descendants, is_running

BREAD = "Knead the dough for ten minutes,\nlet it rise, and bake the loaf in a hot oven."
MOON = "The Moon orbits the Earth once in about twenty-seven days."
CAFE = "Le café crème coûte trois euros."
QUESTION = "How do I make bread?"


@pytest.fixture
def search(daemon, minilm):
    return lambda *arguments, **options: daemon.run(
        "search", minilm.parents[1], *arguments, **options
    )


def matches(output):
    return {
        place: float(score) for score, place in re.findall(r"^(-?\d\.\d\d)  (.*)", output, re.M)
    }


def reference_scores(minilm, question, texts):
    tokenizer = Tokenizer.from_file(str(minilm.parents[1] / "tokenizer.json")).compile()
    session = onnxruntime.InferenceSession(minilm)

    def embed(text):
        ids = np.array([list(tokenizer.encode(text, padding=None).ids)], dtype=np.int64)
        feeds = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
        mean = session.run(None, feeds)[0][0].mean(axis=0)
        return mean / np.linalg.norm(mean)

    return [float(embed(question) @ embed(text)) for text in texts]


def test_hello(daemon):
    rows = daemon.run("hello").stdout.splitlines()[1:]
    assert rows == ["0.9820 0.0180", "0.0180 0.9820"]


def test_scores_are_those_of_onnx_runtime(search, minilm, tmp_path):
    (tmp_path / "notes.txt").write_text(f"{MOON}\n\n{BREAD}\n \n\n{CAFE}")
    output = search(tmp_path, QUESTION).stdout
    scores = reference_scores(minilm, QUESTION, [MOON, BREAD, CAFE])
    expected = dict(zip(["notes.txt:1", "notes.txt:3", "notes.txt:7"], scores, strict=True))
    assert matches(output) == pytest.approx(expected, abs=0.006)
    assert list(matches(output)) == sorted(expected, key=expected.get, reverse=True)
    assert len(set(re.findall(r"process (\d+) did", output))) == 4
    assert re.search(r"Device: .*Portable Computing Language", output)
    assert re.search(r"3 paragraphs in .* \d+ paragraphs per second", output)


def test_a_folder_as_people_keep_one(search, tmp_path):
    (tmp_path / "deep/er").mkdir(parents=True)
    (tmp_path / ".git").mkdir()
    windows = "\ufeff" + f"{MOON}\n\n{BREAD}\n".replace("\n", "\r\n")
    (tmp_path / "deep/er/-my \x1b[1mnotes é.txt").write_bytes(windows.encode())
    (tmp_path / os.fsdecode(b"caf\xe9")).write_text(f"{MOON}\r\r{CAFE}\x1b[2J\r")
    (tmp_path / ".git/hidden").write_text(QUESTION)
    (tmp_path / "photo.png").write_bytes(b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR")
    (tmp_path / "latin.txt").write_bytes(CAFE.encode("latin-1"))
    (tmp_path / "empty").touch()
    (tmp_path / "loop").symlink_to(tmp_path)
    (tmp_path / "dangling").symlink_to("nowhere")
    os.mkfifo(tmp_path / "fifo")

    done = search(f"{tmp_path}/", QUESTION)
    best, *others = matches(done.stdout)
    assert best == "deep/er/-my [1mnotes é.txt:3"
    assert sorted(others) == ["caf?:1", "caf?:3"]
    assert "\x1b" not in done.stdout
    assert set(re.findall(r"skipping (\S+):", done.stderr)) == {
        "photo.png",
        "latin.txt",
        "dangling",
    }


def test_the_end_of_an_overlong_paragraph_is_found(search, tmp_path):
    (tmp_path / "wall.txt").write_text(f"{MOON}\n" * 50 + f"{BREAD}\n" * 10)
    place, score = next(iter(matches(search(tmp_path, QUESTION).stdout).items()))
    assert int(place.removeprefix("wall.txt:")) > 40
    assert score > 0.2


@pytest.mark.parametrize(
    ("folder", "question", "words"),
    [
        ("empty", QUESTION, "there is no text in"),
        ("missing", QUESTION, "No such file"),
        (".", " \t", "the question has no words"),
        (".", "why " * 300, "the question is longer"),
    ],
    ids=["empty", "missing", "blank question", "long question"],
)
def test_nothing_to_search_is_an_error(search, tmp_path, folder, question, words):
    (tmp_path / "empty").mkdir()
    (tmp_path / "notes.txt").write_text(BREAD)
    done = search(tmp_path / folder, question, check=False)
    assert (done.returncode, done.stdout, words in done.stderr) == (1, "", True), done.stderr


def test_a_gpu_without_a_driver_is_pointed_out(search, tmp_path):
    cards = {"gpu": ("0x030200", "0x10de"), "network": ("0x020000", "0x8086")}
    for name, (kind, vendor) in cards.items():
        device = tmp_path / ".sys/bus/pci/devices" / name
        device.mkdir(parents=True)
        (device / "class").write_text(f"{kind}\n")
        (device / "vendor").write_text(f"{vendor}\n")
    (tmp_path / "notes.txt").write_text(BREAD)
    warnings = search(tmp_path, QUESTION, env={"SYSFS_PATH": str(tmp_path / ".sys")}).stderr
    assert "NVIDIA GPU, but no OpenCL driver" in warnings
    assert "Intel" not in warnings


def start_with_daemon(kernel_cache, tmp_path, *command, **variables):
    """Starts a command as ./dev does, in a process group of its own like a terminal's."""
    (tmp_path / "cld").symlink_to(kernel_cache)
    kernel_cache.mkdir(parents=True, exist_ok=True)
    script = 'set -euo pipefail; . "$0"; with_daemon "$@"'
    return subprocess.Popen(
        ["bash", "-c", script, ROOT / "scripts/daemon.sh", find_program("cld"), *command],
        env={**os.environ, "XDG_CACHE_HOME": str(tmp_path), **variables},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )


def test_the_default_question_finds_its_answer(search):
    # One of the default texts, since all of them would take a good part of the suite's time.
    output = search("/usr/share/common-licenses/GPL-3").stdout
    assert "You may charge any price or no price for each copy" in output


def test_ctrl_c_leaves_nothing_behind(kernel_cache, minilm, tmp_path):
    with start_with_daemon(
        kernel_cache, tmp_path, find_program("search"), minilm.parents[1]
    ) as dev:
        next(line for line in dev.stdout if "embedding" in line)
        # The daemon, its worker, the example and its four clients.
        processes = wait_until(lambda: len(found := descendants(dev.pid)) >= 7 and found)
        environment = Path(f"/proc/{descendants(dev.pid)[0]}/environ").read_text()
        socket = Path(re.search("CLD_SOCKET=([^\0]*)", environment)[1])
        os.killpg(dev.pid, signal.SIGINT)
        assert dev.wait() == 130
    wait_until(lambda: not any(map(is_running, processes)), "the processes to end")
    assert not socket.parent.exists()


def test_a_daemon_that_cannot_start_says_why(kernel_cache, tmp_path):
    with start_with_daemon(kernel_cache, tmp_path, "true", OCL_ICD_VENDORS=str(tmp_path)) as dev:
        assert "no OpenCL device" in dev.stdout.read()
    assert dev.returncode == 1
