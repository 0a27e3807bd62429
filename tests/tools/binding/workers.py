"""Forked workers that run MiniLM, as those of a web server would. Needs only NumPy and a runtime.

It prints a line of JSON once they have run, and keeps them alive until its input is closed.
"""

import argparse
import importlib
import json
import multiprocessing
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np

COUNT = 8
PATIENCE = 240


def feeds_of(worker: int) -> dict[str, Any]:
    ids = np.random.default_rng(worker).integers(1000, 30000, (1, 32))
    return {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runtime", choices=["cld", "onnxruntime"])
    parser.add_argument("model", type=Path)
    parser.add_argument("folder", type=Path, help="gets each worker's last result")
    parser.add_argument("--seconds", type=float, default=0)
    parser.add_argument("--open-late", action="store_true", help="in each worker, after the fork")
    options = parser.parse_args()
    runtime = importlib.import_module(options.runtime)

    def open_session() -> Any:
        settings = runtime.SessionOptions()
        settings.intra_op_num_threads = 1  # The workers keep the processors busy between them.
        return runtime.InferenceSession(options.model, settings, ["CPUExecutionProvider"])

    inherited = None if options.open_late else open_session()
    context = multiprocessing.get_context("fork")
    together, reports = context.Barrier(COUNT, timeout=PATIENCE), context.Queue()

    def work(index: int) -> None:
        try:
            session, feeds = inherited or open_session(), feeds_of(index)
            (result,) = session.run(None, feeds)
            first = time.monotonic()
            together.wait()
            runs, start = 0, time.monotonic()
            while time.monotonic() < start + options.seconds:
                (result,) = session.run(None, feeds)
                runs += 1
            end = time.monotonic()
            np.save(options.folder / f"{index}.npy", result)
            reports.put({"first": first, "start": start, "end": end, "runs": runs})
        except Exception as error:
            reports.put({"error": repr(error)})
        time.sleep(PATIENCE)

    for index in range(COUNT):
        context.Process(target=work, args=[index], daemon=True).start()
    done = []
    for _ in range(COUNT):
        done.append(reports.get(timeout=PATIENCE))
        if "error" in done[-1]:
            sys.exit(done[-1]["error"])
    print(json.dumps(done), flush=True)
    sys.stdin.read()


if __name__ == "__main__":
    main()
