"""What the parts of a fleet tell each other. They run the same kbuild, so the records travel as pickles."""

from dataclasses import field
from typing import Any, Literal

from kbuild.backends.compiling import Options, Toolchain
from kbuild.backends.emitting import Emitted
from kbuild.backends.survey import Survey
from kbuild.core.hardware import DeviceInfo
from kbuild.core.records import frozen
from kbuild.probe.machine import by_identity
from kbuild.probe.messages import Ask

Questions = dict[str, tuple[str, ...]]
"""What each worker is asked about each backend, as `survey` takes it."""


@frozen
class Place:
    """One physical device, however many workers see it."""

    host: str
    hardware_id: str
    driver: str
    slot: str


@frozen
class Report:
    """What a worker says of its machine."""

    host: str
    surveys: dict[str, Survey]

    def toolchain(self, backend: str, identity: str) -> Toolchain | None:
        """The worker's own way to that compiler, if it has it."""
        found = self.surveys.get(backend, Survey(backend)).toolchain
        return found if found and found.identity == identity else None

    @property
    def places(self) -> dict[Place, DeviceInfo]:
        return {
            Place(self.host, device.hardware.id, device.driver, device.slot or str(device.index)): device
            for found in self.surveys.values()
            for equals in by_identity(found.devices).values()
            for device in equals
        }


@frozen
class Member:
    """A worker that runs the same kbuild."""

    address: str
    label: str
    threads: int
    report: Report


@frozen
class Roll:
    """The workers, as they are now."""

    members: tuple[Member, ...]
    refusals: tuple[str, ...]
    compiled: dict[str, int] = field(default_factory=dict)
    """How many compile jobs each has finished, by its label."""


@frozen
class Connect:
    address: str
    questions: Questions
    config: dict[str, object]
    """Dask's settings in the calling program, which may have changed them."""


@frozen
class CompileInputs:
    units: tuple[Emitted, ...]
    options: Options
    headers: dict[str, bytes]
    """By their paths from the project's folder."""


@frozen
class CompileJob:
    backend: str
    identity: str
    inputs: bytes
    """Pickled `CompileInputs`, which only the compiler's process has need to open."""


@frozen
class ProbeJob:
    place: Place
    about: Ask[Any]
    files: dict[str, bytes]
    """The part of the build folder that the question needs."""


Request = Connect | CompileJob | ProbeJob | Literal["roll", "goodbye"]
