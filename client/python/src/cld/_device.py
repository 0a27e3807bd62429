"""What the daemon tells of a device."""

from dataclasses import dataclass

from ._library import Pointer, lib, text

_KINDS = {
    lib.CLD_DEVICE_CPU: "cpu",
    lib.CLD_DEVICE_GPU: "gpu",
    lib.CLD_DEVICE_ACCELERATOR: "accelerator",
}


@dataclass(frozen=True)
class Device:
    index: int
    kind: str
    """One of cpu, gpu, accelerator and other."""
    name: str
    uuid: str
    memory: int
    """In bytes."""


def describe_device(device: Pointer) -> Device:
    kind = _KINDS.get(device.kind, "other")
    return Device(device.index, kind, text(device.name), text(device.uuid), device.memory)


def selector(device: str | int | None) -> str | None:
    return None if device is None else str(device)
