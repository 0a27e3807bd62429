"""Runs one program in this process, as app.py asks: a line of JSON in, a line of JSON out.

Usage: serve.py FOLDER NAME
"""

import json
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

from tools.apps.programs import PROGRAMS_AND_JUDGES, Program

CONTROL_FLOW = "If", "Loop", "Scan"  # Their times include those of the nodes inside them.


class Server:
    def __init__(self, folder: Path, program: Program) -> None:
        self.folder, self.program = folder, program
        self.opened: Any = None
        self.sessions: list[Any] = []

    def _adjust_sessions(self, adjust: Callable[[Any], None]) -> None:
        construct = onnxruntime.InferenceSession.__init__

        def adjusted(session: Any, model: Any, sess_options: Any = None, **others: Any) -> None:
            options = sess_options or onnxruntime.SessionOptions()
            adjust(options)
            construct(session, model, options, **others)
            self.sessions.append(session)

        onnxruntime.InferenceSession.__init__ = adjusted

    def request(self, index: int) -> dict[str, Any]:
        """Serves a request. The time of the first includes loading the models."""
        start = time.perf_counter()
        self.opened = self.opened or self.program.open()
        result = self.program.run(self.opened, self.program.requests[index])
        return {"seconds": time.perf_counter() - start, "result": result}

    def all_requests(self) -> list[dict[str, Any]]:
        return [self.request(index) for index in range(len(self.program.requests))]

    def all_requests_disturbed(self) -> list[dict[str, Any]]:
        """Rounds otherwise: the optimiser is off, and each float input is off in its last bit."""
        run = onnxruntime.InferenceSession.run

        def nudge(value: Any) -> Any:
            is_float = getattr(value, "dtype", None) == np.float32 and value.size > 1
            return value * np.float32(1 + 2**-23) if is_float else value

        def nudged(session: Any, outputs: Any, feeds: dict[str, Any], *rest: Any) -> Any:
            return run(session, outputs, {name: nudge(x) for name, x in feeds.items()}, *rest)

        onnxruntime.InferenceSession.run = nudged
        level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        self._adjust_sessions(lambda options: setattr(options, "graph_optimization_level", level))
        return self.all_requests()

    def repeat(self, seconds: float) -> list[float]:
        """The latencies of the first request, served again and again for so long."""
        end, latencies = time.monotonic() + seconds, [self.request(0)["seconds"]]
        while time.monotonic() < end:
            latencies.append(self.request(0)["seconds"])
        return latencies

    def profile(self) -> list[tuple[str, float]]:
        """The provider and the microseconds of each node that a warm request runs."""

        def enable_profiling(options: Any) -> None:
            options.enable_profiling = True
            options.profile_file_prefix = str(self.folder / f"{os.getpid()}-{len(self.sessions)}")

        self._adjust_sessions(enable_profiling)
        self.request(0)
        now = time.time_ns()
        self.request(0)
        nodes = []
        for session in self.sessions:
            since = (now - session.get_profiling_start_time_ns()) / 1000
            for event in json.loads(Path(session.end_profiling()).read_text()):
                ran = event["name"].endswith("_kernel_time") and event["ts"] >= since
                if ran and event["args"]["op_name"] not in CONTROL_FLOW:
                    nodes.append((event["args"]["provider"], event["dur"]))
        return nodes


def main() -> None:
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # What a program prints must not pass for an answer.
    folder = Path(sys.argv[1])
    server = Server(folder, PROGRAMS_AND_JUDGES[sys.argv[2]](folder))
    for line in sys.stdin:
        method, *arguments = json.loads(line)
        answer = getattr(server, method)(*arguments)
        text = json.dumps(answer, default=lambda array: np.asarray(array).tolist())
        print(text, file=answers, flush=True)


if __name__ == "__main__":
    main()
