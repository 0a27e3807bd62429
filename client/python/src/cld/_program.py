"""Programs: graphs that the daemon has checked."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, TypedDict

from ._arrays import TYPE_NAMES, Array, ArrayLike, c_shape, copy_result, shape_of, type_of
from ._device import Device, describe_device, selector
from ._errors import InvalidError
from ._fast_path import NO_BINDINGS, FastPath
from ._job import Access, Job, JobOptions, access_level, finish, job_options
from ._library import (
    Pointer,
    c_text,
    choice,
    ffi,
    interruptibly,
    keeping,
    lib,
    listed,
    own,
    sized,
    text,
)
from ._tensor import Tensor, data_of

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from ._client import Client

Inputs: TypeAlias = Mapping[str, ArrayLike | Tensor]
Shapes: TypeAlias = Mapping[str, Sequence[int]]

_BINDINGS = ffi.typeof("cld_binding[]")
_c_name = lru_cache(maxsize=4096)(c_text)


class LoadOptions(TypedDict, total=False):
    device: str | int | None
    devices: str | None
    precision: Literal["f32", "f16"]
    deterministic: bool
    batching: Literal["auto", "declared", "off"]
    pad: str | None
    fill: Mapping[str, float] | None


def load_options(
    *,
    device: str | int | None = None,
    devices: str | None = None,
    precision: str = "f32",
    deterministic: bool = False,
    batching: str = "auto",
    pad: str | None = None,
    fill: Mapping[str, float] | None = None,
) -> Pointer:
    if precision not in ("f32", "f16"):
        raise InvalidError(f"precision is one of f32, f16, not {precision!r}")
    fillers = [(c_text(name), value) for name, value in (fill or {}).items()]
    options = sized(
        "cld_load_options",
        device=selector(device),
        devices=devices,
        precision=lib.CLD_PRECISION_F16 if precision == "f16" else lib.CLD_PRECISION_EXACT,
        deterministic=bool(deterministic),
        batching=choice("batching", batching, ("auto", "declared", "off")),
        padded_dimension=pad,
        filler_count=len(fillers),
        fillers=ffi.new("cld_filler[]", fillers),
    )
    return keeping(options, fillers)


@dataclass(frozen=True)
class Port:
    """An input or output. A type, shape or dimension is None if only a run can tell it."""

    name: str
    dtype: str | None
    """NumPy's name, such as "float32"."""
    shape: tuple[int | str | None, ...] | None
    """An open dimension is given by its name, if it has one."""
    optional: bool
    """The input has a default, so a job may leave it out."""


def _describe_port(port: Pointer) -> Port:
    def dimension(axis: int, size: int) -> int | str | None:
        name = text(port.dim_names[axis]) if port.dim_names else ""
        return size if size >= 0 else name or None

    shape = tuple(dimension(*pair) for pair in enumerate(shape_of(port.shape)))
    ranked = port.shape.rank != lib.CLD_ANY
    dtype = TYPE_NAMES.get(port.type)
    return Port(text(port.name), dtype, shape if ranked else None, bool(port.default_value))


def bind(values: Mapping[str, object], kept: list[object]) -> tuple[int, Pointer]:
    """The fields of a `cld_bindings`. What they point to is added to `kept`."""
    items = []
    for name, value in values.items():
        items.append((_c_name(name), data_of(value, kept)))
    array = ffi.new(_BINDINGS, items)
    kept += items, array
    return len(items), array


class Program:
    """A loaded graph. It outlives a fork, and a restart of the daemon."""

    def __init__(self, client: Client, handle: Pointer) -> None:
        self._client, self._handle = client, handle
        self.inputs = tuple(map(_describe_port, listed(lib.cld_program_input, handle)))
        self.outputs = tuple(map(_describe_port, listed(lib.cld_program_output, handle)))
        self.metadata = {
            text(key): text(lib.cld_program_metadata(handle, key))
            for key in listed(lib.cld_program_metadata_key, handle)
        }
        # After a restart, a name can lead to another program, whose outputs may differ.
        self._output_names = {port.name: c_text(port.name) for port in self.outputs}
        self._fast_paths: list[FastPath] = []  # The fast paths that no thread is using.

    @property
    def client(self) -> Client:
        return self._client

    @property
    def device(self) -> Device:
        """The program's device: the first, if it has several."""
        return describe_device(lib.cld_program_device(self._handle))

    @property
    def digest(self) -> str:
        """Equal for equal programs."""
        return text(lib.cld_program_digest(self._handle))

    def _start_fast(self, inputs: Inputs, options: Pointer) -> Pointer:
        """Submits a job by the fast path, or gives None if these inputs cannot take it."""
        try:
            fast_path = self._fast_paths.pop()
        except IndexError:
            required = [port.name for port in self.inputs if not port.optional]
            fast_path = FastPath(self._handle, required)
        job = fast_path.submit(inputs, options)
        self._fast_paths.append(fast_path)
        return job

    def _start(
        self, inputs: Inputs, outputs: Mapping[str, Tensor] | None, options: JobOptions
    ) -> Pointer:
        c_options = job_options(**options) if options else None
        if not outputs and (job := self._start_fast(inputs, c_options)) is not None:
            return job
        return self._submit(inputs, outputs, c_options)

    def _submit(
        self, inputs: Inputs, outputs: Mapping[str, Tensor] | None, options: Pointer
    ) -> Pointer:
        kept: list[object] = []
        job = lib.cld_submit_with(
            self._handle,
            bind(inputs, kept),
            bind(outputs, kept) if outputs else NO_BINDINGS,
            options or ffi.NULL,
        )
        return ffi.gc(job, lib.cld_job_free)

    def _outputs(self, job: Pointer, names: Iterable[str]) -> list[Any]:
        """An array for each name, or None for an output that went to a tensor."""
        arrays = []
        for name in names:
            result = lib.cld_job_output(job, self._output_names[name])
            if not result:
                raise InvalidError(f'the program that now has this name has no output "{name}"')
            arrays.append(copy_result(result) if result.data else None)
        return arrays

    def _returned(self, outputs: Mapping[str, Tensor] | None) -> Collection[str]:
        """The names of the outputs that go to no tensor."""
        if not outputs:
            return self._output_names
        return [name for name in self._output_names if not isinstance(outputs.get(name), Tensor)]

    def _collect(self, names: Collection[str], job: Pointer) -> dict[str, Array]:
        pairs = zip(names, self._outputs(job, names), strict=True)
        return {name: array for name, array in pairs if array is not None}

    def run(
        self,
        inputs: Inputs,
        outputs: Mapping[str, Tensor] | None = None,
        **options: Unpack[JobOptions],
    ) -> dict[str, Array]:
        """Runs a job, and gives its outputs by name, except those that go to `outputs`."""
        job = self._start(inputs, outputs, options)
        finish(job)
        return self._collect(self._returned(outputs), job)

    def submit(
        self,
        inputs: Inputs,
        outputs: Mapping[str, Tensor] | None = None,
        **options: Unpack[JobOptions],
    ) -> Job[dict[str, Array]]:
        """Starts what `run` does. The caller may change its arrays as soon as this returns."""
        job = self._start(inputs, outputs, options)
        return Job(self._client._watcher, job, partial(self._collect, self._returned(outputs)))

    def _prepare(self, shapes: Shapes, sections: int, after: str | None) -> str:
        types = {port.name: type_of(port.dtype) for port in self.inputs if port.dtype}
        if unknown := shapes.keys() - types.keys():
            raise InvalidError(f'the program has no input "{min(unknown)}"')
        items = [
            (c_text(name), (lib.CLD_PLACE_HOST, types[name], c_shape(shape)))
            for name, shape in shapes.items()
        ]
        array = ffi.new(_BINDINGS, items)
        c_pass = ffi.NULL if after is None else c_text(after)
        job = lib.cld_explain_after(self._handle, (len(items), array), c_pass, sections, ffi.NULL)
        finish(job := ffi.gc(job, lib.cld_job_free))
        return text(lib.cld_job_text(job))

    def prepare(self, shapes: Shapes) -> None:
        """Compiles for inputs of these shapes, which the first run would otherwise wait for."""
        self._prepare(shapes, 0, None)

    def explain(
        self,
        shapes: Shapes,
        *,
        graph: bool = False,
        after: str | None = None,
        plan: bool = False,
        kernels: bool = False,
    ) -> str:
        """What the program is compiled to for these shapes, as `cldctl explain` prints it.

        The keywords choose the sections, which are by default the graph and the plan. `after` gives
        the graph as the compiler pass of that name leaves it. A wrong name raises InvalidError,
        which lists the passes.
        """
        if after == "":
            raise InvalidError("`after` is the name of a compiler pass, or None")
        if not (graph or after or plan or kernels):
            graph = plan = True
        sections = lib.CLD_EXPLAIN_GRAPH if graph else 0
        sections |= lib.CLD_EXPLAIN_PLAN | lib.CLD_EXPLAIN_BATCHING if plan else 0
        sections |= lib.CLD_EXPLAIN_KERNELS if kernels else 0
        return self._prepare(shapes, sections, after)

    def publish(self, name: str, access: Access = "private") -> None:
        """Lets other processes open the program, until it is unpublished or the daemon stops."""
        arguments = self._handle, c_text(name), access_level(access)
        interruptibly(lambda: own("job", lib.cld_publish_program(*arguments)))

    def __repr__(self) -> str:
        sides = (", ".join(port.name for port in side) for side in (self.inputs, self.outputs))
        return "<cld.Program ({}) -> ({})>".format(*sides)
