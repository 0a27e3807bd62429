"""ResNet-50 in f16 as PyTorch's users share a GPU: by processes, or by streams of one.

As a script it is one process. It prints a line once it is ready, and then, for each number of
seconds that it reads, the images that it ran in a second. Its images stay on the device.
"""

import contextlib
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any


@contextlib.contextmanager
def crowd(processes: int, streams: int) -> Iterator[Callable[[float], float]]:
    """Gives a function from seconds to the images per second of all together."""
    command = [sys.executable, __file__, str(streams)]
    with contextlib.ExitStack() as stack:
        members: list[Any] = [
            stack.enter_context(
                subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
            )
            for _ in range(processes)
        ]

        def rate(seconds: float) -> float:
            for member in members:
                print(seconds, file=member.stdin, flush=True)
            return sum(float(member.stdout.readline()) for member in members)

        for member in members:
            member.stdout.readline()
        yield rate
        for member in members:
            member.stdin.close()


def main() -> None:
    import torch
    import torchvision

    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    torch.backends.cudnn.benchmark = True
    model = torchvision.models.resnet50().eval().cuda().half().to(memory_format=torch.channels_last)
    image = torch.randn(1, 3, 224, 224).cuda().half().to(memory_format=torch.channels_last)
    recordings = [(torch.cuda.Stream(), torch.cuda.CUDAGraph()) for _ in range(int(sys.argv[1]))]
    for stream, graph in recordings:
        with torch.cuda.stream(stream):
            model(image)
        with torch.cuda.graph(graph, stream=stream):
            model(image)
    print("ready", flush=True)
    for line in sys.stdin:
        start, count = time.perf_counter(), 0
        while time.perf_counter() < start + float(line):
            for stream, graph in recordings:
                stream.synchronize()
                with torch.cuda.stream(stream):
                    graph.replay()
            count += len(recordings)
        torch.cuda.synchronize()
        print(count / (time.perf_counter() - start), flush=True)


if __name__ == "__main__":
    main()
