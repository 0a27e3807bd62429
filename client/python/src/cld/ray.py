"""Inference for Ray Data. Each node of the cluster runs a daemon, which its workers share.

    dataset.map_batches(cld.ray.Inference, fn_constructor_args=["model.onnx"])

Ray tries a failed batch again on the same actor, which cannot help while that node's daemon is
down. So an actor hands such batches to Ray tasks on the other nodes.
"""

import logging
import random
import time
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import TypeAlias

import ray
import ray.cloudpickle
from ray.exceptions import RayError, RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from ._arrays import Array
from ._client import Client
from ._errors import Error
from ._library import FilePath
from ._program import Program

__all__ = ["Inference"]

_Batch: TypeAlias = Mapping[str, Array]
_Model: TypeAlias = FilePath | Callable[[Client], Program]

_RETRY_SECONDS = 0.5
_log = logging.getLogger(__name__)


def _load(model: _Model) -> Program:
    client = Client(label="ray")
    return model(client) if callable(model) else client.load(model)


def _run(program: Program, columns: _Batch) -> dict[str, Array]:
    return program.run(
        {port.name: columns[port.name] for port in program.inputs if port.name in columns}
    )


@lru_cache(maxsize=4)
def _load_once(pickled_model: bytes) -> Program:
    return _load(ray.cloudpickle.loads(pickled_model))


def _failover(pickled_model: bytes, columns: _Batch) -> dict[str, Array]:
    return _run(_load_once(pickled_model), columns)


# The actors may hold every processor, and this task only waits for a daemon.
_failover_task = ray.remote(num_cpus=0, max_retries=0)(_failover)


class Inference:
    """A callable for `map_batches`: it feeds a model columns, and adds its outputs as columns.

    `model` is the path of an ONNX file on every node, or a function that gets a program from a
    client. A batch fails once no node's daemon has taken it for `patience` seconds.
    """

    def __init__(self, model: _Model, *, patience: float = 60.0) -> None:
        self._model, self._patience = model, patience
        self._program: Program | None = None  # Loaded late: the daemon may be down just now.
        self._runs_locally = True

    def __call__(self, batch: _Batch) -> dict[str, Array]:
        return {**batch, **self.run(batch)}

    def run(self, columns: _Batch) -> dict[str, Array]:
        """The model's outputs, from the columns that are named as its inputs. For subclasses."""
        end = time.monotonic() + self._patience
        while True:
            try:
                return self._run_here(columns)
            except Error as error:
                if not error.can_retry:
                    raise
                if self._runs_locally:
                    _log.warning("cld: sending batches to other nodes: %s", error)
                self._runs_locally = False
                if (outputs := self._run_elsewhere(columns)) is not None:
                    return outputs
                if time.monotonic() >= end:
                    raise
            time.sleep(_RETRY_SECONDS)

    def _run_here(self, columns: _Batch) -> dict[str, Array]:
        self._program = self._program or _load(self._model)
        outputs = _run(self._program, columns)
        self._runs_locally = True
        return outputs

    def _run_elsewhere(self, columns: _Batch) -> dict[str, Array] | None:
        local = ray.get_runtime_context().get_node_id()
        others = [
            node["NodeID"] for node in ray.nodes() if node["Alive"] and node["NodeID"] != local
        ]
        random.shuffle(others)
        pickled_model = ray.cloudpickle.dumps(self._model)
        for node in others:
            there = NodeAffinitySchedulingStrategy(node, soft=False)
            task = _failover_task.options(scheduling_strategy=there)
            try:
                return dict(ray.get(task.remote(pickled_model, columns)))
            except RayTaskError as error:
                if not (isinstance(error.cause, Error) and error.cause.can_retry):
                    raise
            except RayError as error:
                _log.warning("cld: node %s did not take a batch: %s", node, error)
        return None
