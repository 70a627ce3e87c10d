"""What a search has tried so far. A build folder keeps it, to resume from and for the report."""

import math
from dataclasses import field
from pathlib import Path

from kbuild.core import json_records
from kbuild.core.folder import MARKER
from kbuild.core.manifest import Variant
from kbuild.core.records import frozen


@frozen
class Trial:
    values: dict[str, str]
    """As in kbuild.lock."""
    variant: Variant
    """With its latest verdict. It is `built` if it was not thought worth timing."""
    times_us: dict[str, float] = field(default_factory=dict)
    """By objective, which is a hardware's id, a space and a workload."""


@frozen
class History:
    """Of one case of a kernel, for one target."""

    kernel: str
    case: str
    target: str
    key: str
    """A digest of all that decides its trials' verdicts."""
    trials: tuple[Trial, ...] = ()
    importance: dict[str, float] = field(default_factory=dict)

    @property
    def objectives(self) -> list[str]:
        return list(dict.fromkeys(name for trial in self.trials for name in trial.times_us))

    @property
    def best_us(self) -> dict[str, float]:
        return {name: self.fastest_first(name)[0].times_us[name] for name in self.objectives}

    def fastest_first(self, objective: str) -> list[Trial]:
        timed = (one for one in self.trials if objective in one.times_us)
        return sorted(timed, key=lambda one: one.times_us.get(objective, math.inf))


def folder_in(build_dir: Path) -> Path:
    return build_dir / MARKER / "search"


def histories(build_dir: Path) -> list[History]:
    paths = sorted(folder_in(build_dir).glob("*.json"))
    return [one for path in paths if (one := json_records.read_if_sound(History, path))]
