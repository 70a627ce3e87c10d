"""Specs that come as text or as dicts. They become files, which errors and Ninja can name."""

import json
import os
import tempfile
import textwrap
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from kbuild.core import files
from kbuild.core.errors import UsageError
from kbuild.core.folder import BuildFolder
from kbuild.graph.sweep import claim

Spec = str | os.PathLike[str] | Mapping[str, Any]


def text_of(spec: Spec) -> str | None:
    """None for a path."""
    if isinstance(spec, Mapping):
        return _as_yaml(spec)
    if not isinstance(spec, str | os.PathLike):
        raise UsageError(f"a spec is a path, YAML text or a dict, and not {type(spec).__name__}")
    is_text = isinstance(spec, str) and ("\n" in spec or ": " in spec) and not os.path.lexists(spec)
    return textwrap.dedent(str(spec)) if is_text else None


def _as_yaml(spec: Mapping[str, Any]) -> str:
    import yaml

    class Dumper(yaml.SafeDumper):
        def represent_str(self, data: str) -> yaml.ScalarNode:
            return self.represent_scalar("tag:yaml.org,2002:str", data, "|" if "\n" in data else None)

    def plain(value: Any) -> Any:
        """Of other mappings, ranges, NumPy's numbers and paths."""
        if isinstance(value, Mapping | range):
            return dict(value) if isinstance(value, Mapping) else list(value)
        return value.tolist() if hasattr(value, "shape") and not isinstance(value, type) else str(value)

    Dumper.add_representer(str, Dumper.represent_str)
    value = json.loads(json.dumps(spec, default=plain))
    return yaml.dump(value, Dumper=Dumper, sort_keys=False, allow_unicode=True, width=2**20)


@cache
def _scratch() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="kbuild-")


def own_folder(*identity: str) -> Path:
    """It lasts as long as the process. An edited spec gets another, so earlier results stay valid."""
    return Path(_scratch().name, files.digest(*identity)[:12])


def write(texts: Sequence[str], folder: BuildFolder) -> tuple[str, ...]:
    claim(folder)
    paths = [folder.texts_dir / f"spec{number}.yaml" for number, _ in enumerate(texts, 1)]
    for path, text in zip(paths, texts, strict=True):
        files.write_if_changed(path, text)
    return tuple(map(str, paths))
