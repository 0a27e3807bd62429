"""Runs many clients against one daemon, and kills clients and workers at random.

It fails on a wrong result, a lost completion, or anything left behind.
docs/internals/testing.md says more.
"""

import argparse
import os
import random
import re
import signal
import subprocess
import sys
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from support import Daemon, find_program, wait_until
from support.processes import descriptor_count
from support.wire import Connection, Fields, floats, operand, status_of

LEAST_SUCCESS = 0.99
LONGEST_OUTAGE = 2.0
MOST_GROWTH = 1.1


@dataclass
class Tally:
    jobs: int = 0
    succeeded: int = 0
    batched: int = 0
    killed_clients: int = 0
    outages: list[float] = field(default_factory=list)


@dataclass
class Footprint:
    descriptors: int
    memory: int

    @staticmethod
    def of(pid: int) -> "Footprint":
        (kilobytes,) = re.findall(r"RssAnon:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
        return Footprint(descriptor_count(pid), 1024 * int(kilobytes))


class Soak:
    """The daemon must have `keep_warm = 0`, so that all its memory is for some client."""

    def __init__(self, daemon: Daemon, client_count: int, seed: int) -> None:
        self.daemon = daemon
        self.client_count = client_count
        self.random = random.Random(seed)
        self.tally = Tally()

    def worker(self) -> Any:
        with Connection(self.daemon.socket) as observer:
            return observer.report().workers[0]

    def start_client(self) -> "subprocess.Popen[str]":
        command = [str(find_program("soak_client")), str(self.random.getrandbits(16))]
        client = subprocess.Popen(command, env=self.daemon.env, stdout=subprocess.PIPE, text=True)
        assert client.stdout and client.stdout.readline() == "started\n"
        return client

    def kill_client(self, client: "subprocess.Popen[str]") -> None:
        client.kill()
        client.communicate()
        assert client.returncode == -signal.SIGKILL, "a client has failed"
        self.tally.killed_clients += 1

    def kill_worker(self) -> None:
        """Notes how long it takes until a job that is sent afterwards has its result."""
        job: Fields = {"run": {"program": 1, "inputs": [operand(data=floats(1) * 4)]}}
        with Connection(self.daemon.socket) as client:
            client.load(1)
            assert status_of(client.job(**job)) == "OK"
            os.kill(client.report().workers[0].pid, signal.SIGKILL)
            start = time.monotonic()
            assert client.job(**job).outputs[0].data == floats(2) * 4
            self.tally.outages.append(time.monotonic() - start)

    def run(self, seconds: float, worker_kills: int) -> None:
        """Kills a client about every 0.1 s, and the worker at random ones of those moments."""
        clients = [self.start_client() for _ in range(self.client_count)]
        moments = round(seconds * 10)
        fatal = set(self.random.sample(range(moments), worker_kills))
        try:
            for moment in range(moments):
                time.sleep(self.random.uniform(0, 0.2))
                # Half of the clients are spared, so that some live through everything.
                victim = self.random.randrange(self.client_count // 2)
                self.kill_client(clients[victim])
                clients[victim] = self.start_client()
                if moment in fatal:
                    self.kill_worker()
            for client in clients:
                client.terminate()
            for client in clients:
                output, _ = client.communicate()
                assert client.returncode == 0, "a client has failed"
                jobs, succeeded, batched = map(int, output.split())
                self.tally.jobs += jobs
                self.tally.succeeded += succeeded
                self.tally.batched += batched
        finally:
            for client in clients:
                client.kill()

    def at_rest(self) -> tuple[Footprint, Footprint]:
        """The footprints of the server and the worker, once the device is empty."""

        def empty_worker() -> int:
            worker = self.worker()
            held = worker.counters
            busy = held.memory or held.programs or held.idle_programs or held.tensors or held.queued
            return 0 if busy else int(worker.pid)

        worker = wait_until(empty_worker, "the device's memory to be freed")
        with Connection(self.daemon.socket) as observer:
            wait_until(lambda: len(observer.report().clients) == 1, "the clients to be forgotten")
            return Footprint.of(self.daemon.pid), Footprint.of(worker)


def soak(
    daemon: Daemon, clients: int, seconds: float, kills: int, seed: int
) -> tuple[Tally, dict[str, tuple[Footprint, Footprint]]]:
    """Gives each process's footprint before and after.

    Workers are killed in the middle 70% of the time, and the last one is watched for the last 10%.
    """
    test = Soak(daemon, clients, seed)
    test.run(0.1 * seconds, 1)
    server_before, _ = test.at_rest()
    test.run(0.7 * seconds, kills)
    test.run(0.1 * seconds, 0)
    _, worker_before = test.at_rest()
    test.run(0.1 * seconds, 0)
    server_after, worker_after = test.at_rest()
    assert test.worker().restarts == kills + 1, f"a worker died by itself:\n{daemon.log}"
    return test.tally, {
        "server": (server_before, server_after),
        "worker": (worker_before, worker_after),
    }


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev soak", description=__doc__)
    parser.add_argument("--clients", type=int, default=32)
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--seed", type=int, default=random.getrandbits(16))
    options = parser.parse_args()
    if options.clients < 2 or options.seconds < 10:
        parser.error("it takes 2 clients and 10 seconds at least")
    print(f"seed {options.seed}", flush=True)
    with Daemon(config="keep_warm = 0") as daemon:
        kills = round(options.seconds / 6)
        tally, footprints = soak(daemon, options.clients, options.seconds, kills, options.seed)

    outages = sorted(tally.outages)
    print(f"killed {tally.killed_clients} clients and {len(outages)} workers")
    print(f"{tally.succeeded} of the survivors' {tally.jobs} stateless jobs succeeded")
    print(f"{tally.batched} of them ran in batches")
    print(f"service was back in {outages[len(outages) // 2]:.2f} s, at worst {outages[-1]:.2f} s")
    good = tally.succeeded >= LEAST_SUCCESS * tally.jobs and outages[-1] <= LONGEST_OUTAGE
    good &= tally.batched > 0
    for name, (before, after) in footprints.items():
        print(f"{name}: {before.descriptors} to {after.descriptors} descriptors, ", end="")
        print(f"{before.memory / 2**20:.1f} to {after.memory / 2**20:.1f} MiB")
        good &= after.descriptors <= before.descriptors
        good &= after.memory <= MOST_GROWTH * before.memory + 2**20
    sys.exit(0 if good else "the soak test has failed")


if __name__ == "__main__":
    main()
