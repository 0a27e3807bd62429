"""Runs well-known programs built on ONNX Runtime, unchanged under cld-exec and without it."""

import argparse
import contextlib
import json
import math
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from support import Daemon, DaemonError, build_folder
from support.processes import descendants, memory_of
from tools.apps.agreement import Result, worst_error
from tools.apps.app import App, AppError, write_files
from tools.apps.programs import EXACT, PROGRAMS
from tools.bench.timing import await_tuner, take_turns

PROVIDER = "CldExecutionProvider"
TOGETHER = ["rapidocr", "fastembed", "piper", "faster-whisper"]

TOLERANCE = 1e-3
# Some models magnify rounding, so that ONNX Runtime disagrees with itself by more than TOLERANCE
# when it rounds otherwise. cld may then differ by so many times that spread, but by no more than
# MARGIN beyond it, so that another sentence never passes for the right one.
SPREADS, MARGIN = 3, 0.1


@dataclass
class Setting:
    folder: Path  # Holds the programs' files.
    cache: Path  # Of kernels, kept from run to run.
    cold: bool
    seconds: float  # For each side and round.


def results(answers: list[dict[str, Any]]) -> list[Result]:
    return [answer["result"] for answer in answers]


def warm_seconds(app: App, seconds: float) -> float:
    return float(statistics.median(app.call("repeat", seconds)))


def pair(ours: float, theirs: float, unit: str) -> str:
    digits = 2 if unit == "s" else 1
    return f"{ours:9.{digits}f} {unit:3} against {theirs:9.{digits}f}  {ours / theirs:6.2f} x"


def share_of_work(ours: list[tuple[str, float]], theirs: list[tuple[str, float]]) -> str:
    """From two profiles. The work is what ONNX Runtime alone spends, however fast cld is."""
    left = [time for provider, time in ours if provider != PROVIDER]
    if len(left) == len(ours):
        raise AppError("no node ran on cld")
    share = max(0, 1 - sum(left) / sum(time for _, time in theirs))
    return f"{share:.1%}: {len(ours) - len(left)} jobs, and {len(left)} nodes on the CPU"


def once(setting: Setting, name: str, method: str, daemon: Daemon | None = None) -> Any:
    with App(name, setting.folder, daemon) as app:
        return app.call(method)


def judge(
    setting: Setting, name: str, runs: list[list[Result]], plain: list[Result]
) -> tuple[bool, dict[str, str]]:
    """Whether all of cld's runs agree with ONNX Runtime, and the rows that say how closely."""
    rows, label, expected = {}, "error", plain
    if name in EXACT:
        rows[label] = f"{max(worst_error(run, plain) for run in runs):.1e}"
        name, label = EXACT[name], "error, to exact f32"
        expected = results(once(setting, EXACT["kokoro"], "all_requests"))
    error = max(worst_error(run, expected) for run in runs)
    spread = worst_error(results(once(setting, name, "all_requests_disturbed")), expected)
    rows[label] = f"{error:.1e}, where ONNX Runtime's own spread is {spread:.1e}"
    return error <= max(TOLERANCE, min(SPREADS * spread, spread + MARGIN)) < math.inf, rows


def alone(setting: Setting, name: str) -> bool:
    """Prints the figures of one program, and returns whether its results agree."""
    start = partial(App, name, setting.folder)
    plain_profile = once(setting, name, "profile")  # This also fills the page cache.
    with Daemon(cache_dir=None if setting.cold else setting.cache) as daemon:
        with start() as plain, start(daemon) as on_cld:
            theirs, ours = plain.call("all_requests"), on_cld.call("all_requests")
            await_tuner(daemon)
            timers = [partial(warm_seconds, app, setting.seconds) for app in (on_cld, plain)]
            warm_ms = take_turns(*timers)
            tuned = on_cld.call("all_requests")  # Other kernels may have taken over by now.
        share = share_of_work(once(setting, name, "profile", daemon), plain_profile)
        with Daemon(cache_dir=daemon.cache_dir) as restarted, start(restarted) as app:
            cached = app.call("request", 0)

    agrees, rows = judge(setting, name, [results(ours), results(tuned)], results(theirs))
    rows["work on cld"] = share
    if setting.cold:
        rows["first result, cold"] = pair(ours[0]["seconds"], theirs[0]["seconds"], "s")
    rows["first, kernels cached"] = pair(cached["seconds"], theirs[0]["seconds"], "s")
    new_ms = [1e3 * statistics.mean(a["seconds"] for a in side[1:]) for side in (ours, theirs)]
    rows["a new size"] = pair(new_ms[0], new_ms[1], "ms")
    rows["warm"] = pair(warm_ms[0], warm_ms[1], "ms")
    show(f"{name}: {'agrees' if agrees else 'DISAGREES'}", rows)
    return agrees


def crowd(setting: Setting, daemon: Daemon | None) -> tuple[list[float], int]:
    """Each program's median latency while all run flat out, and the memory of all processes."""
    seconds = 10 * setting.seconds
    with contextlib.ExitStack() as stack:
        apps = [stack.enter_context(App(name, setting.folder, daemon)) for name in TOGETHER]
        for app in apps:
            app.call("all_requests")
        if daemon:
            await_tuner(daemon)
        for app in apps:
            app.send("repeat", seconds)
        time.sleep(seconds / 2)
        roots = [app.pid for app in apps] + ([daemon.pid] if daemon else [])
        memory = memory_of(pid for root in roots for pid in [root, *descendants(root)])
        return [statistics.median(app.receive()) for app in apps], memory


def together(setting: Setting) -> bool:
    for _ in range(2):  # The first round fills the cache, as any earlier day's use would have.
        with Daemon(cache_dir=setting.cache) as daemon:
            ours, our_memory = crowd(setting, daemon)
    theirs, their_memory = crowd(setting, None)
    rows = {"memory, with daemon": pair(our_memory / 2**20, their_memory / 2**20, "MiB")}
    for name, our_seconds, their_seconds in zip(TOGETHER, ours, theirs, strict=True):
        rows[name] = pair(1e3 * our_seconds, 1e3 * their_seconds, "ms")
    show("together: four at once", rows)
    return True


def show(title: str, rows: dict[str, str]) -> None:
    lines = [f"  {label:24}{text}" for label, text in rows.items()]
    print(title, *lines, sep="\n", flush=True)


def attempt(name: str, check: Callable[[], bool]) -> bool:
    try:
        return check()
    except (AppError, DaemonError) as failure:
        print(f"{name}: FAILED", flush=True)
        print(failure, file=sys.stderr)
        return False


def main() -> None:
    choices = [*PROGRAMS, "together"]
    parser = argparse.ArgumentParser(prog="./dev apps", description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", default=choices, help=", ".join(choices))
    add("--cached", action="store_true", help="keep compiled kernels, and time no cold start")
    add("--seconds", type=float, default=2, help="the length of a round of warm requests (2)")
    arguments = parser.parse_args()
    names = arguments.names
    if unknown := [name for name in names if name not in choices]:
        parser.error(f"there is no program {unknown[0]}; choose from {', '.join(choices)}")

    cache = Path(os.environ.get("CLD_TEST_CACHE") or build_folder() / "test-cache")
    with Daemon(cache_dir=cache) as daemon:
        device = json.loads(daemon.cldctl("devices", "--json").stdout)[0]["name"]
    print(f"cld on {device}, against ONNX Runtime alone", flush=True)
    with tempfile.TemporaryDirectory(prefix="cld-apps-") as folder:
        setting = Setting(Path(folder), cache, not arguments.cached, arguments.seconds)
        write_files(setting.folder, names + TOGETHER * ("together" in names))
        checks = {name: partial(alone, setting, name) for name in PROGRAMS}
        checks["together"] = partial(together, setting)
        passed = [attempt(name, checks[name]) for name in names]
    sys.exit(0 if all(passed) else "some programs fail, or do not agree with ONNX Runtime")


if __name__ == "__main__":
    main()
