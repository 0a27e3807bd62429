"""Kernels that are built from the client's own OpenCL C."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeAlias

from ._arguments import Argument, c_argument, number_in
from ._arrays import TYPE_NAMES, Array, copy_result
from ._device import Device, describe_device, selector
from ._errors import InvalidError, error_for
from ._job import Job, JobOptions, finish, job_options
from ._library import Pointer, c_text, ffi, interruptibly, keeping, lib, listed, sized, text
from ._value import Value

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from ._client import Client
    from ._graph import Graph

Sizes: TypeAlias = int | Sequence[int]

_KINDS = {
    lib.CLD_PARAMETER_VALUE: "value",
    lib.CLD_PARAMETER_BUFFER: "buffer",
    lib.CLD_PARAMETER_LOCAL: "local",
    lib.CLD_PARAMETER_IMAGE: "image",
    lib.CLD_PARAMETER_SAMPLER: "sampler",
}


@dataclass(frozen=True)
class Parameter:
    name: str
    kind: str
    """One of value, buffer, local, image and sampler; or other, from a newer daemon."""
    type_name: str
    """The type as the source spells it."""
    dtype: str | None
    """NumPy's name for the element, or None for a type of your own."""
    width: int
    """4 for a float4."""


def _describe(parameter: Pointer) -> Parameter:
    name, type_name = text(parameter.name), text(parameter.type_name)
    dtype = TYPE_NAMES.get(parameter.type)
    return Parameter(name, _KINDS.get(parameter.kind, "other"), type_name, dtype, parameter.width)


def c_range(
    size: Sizes | Value, local: Sizes | None, offset: Sizes | None, graph: Graph | None
) -> Pointer:
    given = {"local": local, "offset": offset}
    if not isinstance(size, Value):
        given["global"] = size
    fields = {
        name: [operator.index(n) for n in (sizes if isinstance(sizes, Iterable) else [sizes])]
        for name, sizes in given.items()
        if sizes is not None
    }
    ranks = set(map(len, fields.values()))
    if len(ranks) > 1 or not ranks <= {1, 2, 3}:
        raise InvalidError(f"a range has 1 to 3 sizes, and as many of each kind: {fields}")
    whole = {"sizes": number_in(graph, size)} if isinstance(size, Value) else {"rank": ranks.pop()}
    return ffi.new("cld_range *", {**whole, **fields})[0]


def _collect(job: Pointer) -> dict[str, Array]:
    if printed := text(lib.cld_job_text(job)):
        print(printed, end="")
    results = listed(lib.cld_job_output_at, job)
    return {text(result.name): copy_result(result) for result in results if result.data}


class Kernel:
    """A kernel. It only reads a plain array or tensor; InOut and Out are arguments it writes."""

    def __init__(self, client: Client, program: Pointer, info: Pointer) -> None:
        self._client, self._program = client, program
        self.name = text(info.name)
        self.parameters = tuple(_describe(info.parameters[i]) for i in range(info.parameter_count))
        self.max_group_size: int = info.max_group_size
        self.group_size_multiple: int = info.group_size_multiple
        self.local_memory: int = info.local_memory

    def _arguments(
        self, arguments: Sequence[Argument], graph: Graph | None, kept: list[object]
    ) -> Pointer:
        if len(arguments) != len(self.parameters):
            raise InvalidError(f"{self!r} cannot take {len(arguments)} arguments")
        pairs = zip(arguments, self.parameters, strict=True)
        items = ffi.new("cld_argument[]", [c_argument(*pair, graph, kept) for pair in pairs])
        kept.append(items)
        return lib.cld_arguments_of(len(items), items)

    def run(
        self,
        size: Sizes,
        *arguments: Argument,
        local: Sizes | None = None,
        offset: Sizes | None = None,
        **options: Unpack[JobOptions],
    ) -> dict[str, Array]:
        """Runs the kernel over `size` work-items, and gives its outputs by their parameters' names.

        What the kernel printed goes to `sys.stdout`.
        """
        job = self.submit(size, *arguments, local=local, offset=offset, **options)._handle
        finish(job)
        return _collect(job)

    def submit(
        self,
        size: Sizes,
        *arguments: Argument,
        local: Sizes | None = None,
        offset: Sizes | None = None,
        **options: Unpack[JobOptions],
    ) -> Job[dict[str, Array]]:
        """Starts what `run` does. The caller may change its arrays as soon as this returns."""
        kept: list[object] = []
        job = lib.cld_call(
            self._program,
            c_text(self.name),
            c_range(size, local, offset, None),
            self._arguments(arguments, None, kept),
            job_options(**options),
        )
        return Job(self._client._watcher, ffi.gc(job, lib.cld_job_free), _collect)

    def __repr__(self) -> str:
        listing = ", ".join(f"{one.type_name} {one.name}" for one in self.parameters)
        return f"<cld.Kernel {self.name}({listing})>"


class Kernels(Mapping[str, Kernel]):
    """The kernels of one source, by name. Made by `Client.build`."""

    def __init__(self, client: Client, handle: Pointer) -> None:
        self._handle = handle
        infos = listed(lib.cld_program_kernel_at, handle)
        self._kernels = {text(info.name): Kernel(client, handle, info) for info in infos}
        self.log = text(lib.cld_program_log(handle))
        """The compiler's whole log."""

    @property
    def device(self) -> Device:
        return describe_device(lib.cld_program_device(self._handle))

    def __getitem__(self, name: str) -> Kernel:
        return self._kernels[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._kernels)

    def __len__(self) -> int:
        return len(self._kernels)


def build(
    client: Client,
    source: str,
    defines: Mapping[str, object],
    headers: Mapping[str, str],
    options: str | None,
    file_name: str | None,
    device: str | int | None,
) -> Kernels:
    definitions = [c_text(f"{name}={value}") for name, value in defines.items()]
    files = [(c_text(name), c_text(contents)) for name, contents in headers.items()]
    settings = sized(
        "cld_build_options",
        device=selector(device),
        file_name=file_name,
        options=options,
        define_count=len(definitions),
        defines=keeping(ffi.new("char *[]", definitions), definitions),
        header_count=len(files),
        headers=keeping(ffi.new("cld_header[]", files), files),
    )
    arguments = client._handle, c_text(source), settings
    handle = interruptibly(lambda: ffi.gc(lib.cld_build(*arguments), lib.cld_program_free))
    if status := lib.cld_program_status(handle):
        message, log = text(lib.cld_program_error(handle)), text(lib.cld_program_log(handle))
        raise error_for(status, f"{message}\n{log}".rstrip())
    return Kernels(client, handle)
