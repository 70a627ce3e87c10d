"""The layout of a build folder, and the records by which later stages find their way in it.

Every path stored here is relative to the folder, so a folder can be moved.
"""

from collections.abc import Iterable, Iterator
from dataclasses import field, replace
from functools import cached_property
from pathlib import Path

from kbuild.core import files, json_records
from kbuild.core.errors import FormatError, UsageError
from kbuild.core.manifest import KernelRecord, Manifest, Variant, check_schema, load_manifest
from kbuild.core.probing import ProbeSpec, PythonFunction
from kbuild.core.records import frozen
from kbuild.core.signature import Signature
from kbuild.core.sources import Copies

MARKER = ".kbuild"
# Peak probes, the comparison kernel and oracles are built under this prefix, apart from users' kernels.
INTERNAL = "internal"
_FINDINGS = "findings.json"


@frozen
class IndexedKernel:
    signature: Signature
    spec_sha256: str
    testing: ProbeSpec
    """Its Python files lie in a folder named by their content, so an edit to one shows here."""
    batches: tuple[str, ...]
    oracle_batches: tuple[str, ...] = ()


def _batches(*kernels: IndexedKernel) -> list[str]:
    return list(dict.fromkeys(name for one in kernels for name in (*one.batches, *one.oracle_batches)))


@frozen
class Index:
    schema: int
    targets: tuple[str, ...]
    kernels: dict[str, IndexedKernel]
    probes: dict[str, IndexedKernel]
    own_targets: tuple[str, ...] = ()
    """Local chips' own archs, for which only the bodies that name them were built."""
    notes: tuple[str, ...] = ()
    """What the generator has to say, at every build."""
    kept: tuple[str, ...] = ()
    """The kernels that `-k` leaves as an earlier build made them."""

    @property
    def chosen(self) -> dict[str, IndexedKernel]:
        return {name: one for name, one in self.kernels.items() if name not in self.kept}

    @property
    def batches(self) -> list[str]:
        return _batches(*self.kernels.values(), *self.probes.values())

    @property
    def chosen_batches(self) -> list[str]:
        return _batches(*self.chosen.values(), *self.probes.values())

    @property
    def functions(self) -> list[PythonFunction]:
        testings = (kernel.testing for kernel in self.kernels.values())
        return [function for one in testings for function in (one.reference, one.inputs) if function]


@frozen
class BatchSummary:
    """The first line of a batch's result. It is enough to know that nothing changed."""

    job_sha256: str
    root: str
    inputs: dict[str, str | None]
    """Digests by path under `root`. None for a place where an include was looked for in vain."""
    sources: tuple[str, ...]
    binaries: dict[str, str]
    statuses: dict[str, int]
    variants_sha256: str
    has_crashed: bool = False
    """Whether a variant failed since its compiler crashed, which may not happen again."""
    unfilled_constants: tuple[str, ...] = ()


@frozen
class BatchVariants:
    """The second line."""

    by_kernel: dict[str, tuple[Variant, ...]] = field(default_factory=dict)


class BuildFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.state = path / MARKER
        self.index_path = path / "index.json"
        self.manifests_dir = path / "manifests"
        self.texts_dir = self.state / "specs"
        """For the specs that came as text."""
        self._variants: dict[str, BatchVariants] = {}
        self._summaries: dict[tuple[str, int, int, int], BatchSummary] = {}

    def job_path(self, batch: str) -> Path:
        return self.path / "jobs" / f"{batch}.json"

    def result_path(self, batch: str) -> Path:
        return self.path / "results" / f"{batch}.jsonl"

    @staticmethod
    def copy_name(sha256: str) -> str:
        """Of a file that the portable compiler read."""
        return f"{INTERNAL}/src/inputs/{sha256[:20]}"

    def copies(self, batch: str) -> Copies:
        inputs = self.summary(batch).inputs.items()
        return Copies({path: self.path / self.copy_name(sha256) for path, sha256 in inputs if sha256})

    @cached_property
    def findings(self) -> dict[str, str]:
        """What the sanitizers found since the last build began, by the key of the variant that it fails."""
        return json_records.read_if_sound(dict[str, str], self.state / _FINDINGS) or {}

    def write_findings(self, findings: dict[str, str]) -> None:
        if findings:
            files.write_if_changed(self.state / _FINDINGS, json_records.dumps(findings))
        else:
            (self.state / _FINDINGS).unlink(missing_ok=True)
        self.findings = findings

    def manifest_path(self, hardware_id: str) -> Path:
        return self.manifests_dir / f"{hardware_id}.json"

    def read(self, path: Path) -> bytes:
        return path.read_bytes()

    def manifest_paths(self) -> list[Path]:
        return sorted(self.manifests_dir.glob("*.json"))

    @cached_property
    def index(self) -> Index:
        if not self.index_path.is_file():
            raise UsageError(f"{self.path} is not a build folder; run `kbuild SPECS -B {self.path}` first")
        value = json_records.parse_json(self.read(self.index_path), self.index_path)
        check_schema(value, self.index_path)
        return json_records.from_json(Index, value, self.index_path)

    def write_index(self, index: Index) -> None:
        files.write_if_changed(self.index_path, json_records.dumps(index))
        self.index = index
        self._variants.clear()

    def _result_lines(self, batch: str) -> tuple[bytes, bytes]:
        try:
            first, _, second = self.read(self.result_path(batch)).partition(b"\n")
        except FileNotFoundError:
            raise UsageError(f"the build in {self.path} is unfinished; run `ninja -C {self.path}`") from None
        return first, second

    def summary(self, batch: str) -> BatchSummary:
        """A build asks several times, so the answer is kept for as long as the file stays the same one."""
        try:
            status = self.result_path(batch).stat()
        except FileNotFoundError:
            return self._read_summary(batch)
        key = (batch, status.st_ino, status.st_mtime_ns, status.st_size)
        if key not in self._summaries:
            self._summaries[key] = self._read_summary(batch)
        return self._summaries[key]

    def _read_summary(self, batch: str) -> BatchSummary:
        first, second = self._result_lines(batch)
        summary = json_records.loads(BatchSummary, first, self.result_path(batch))
        if files.digest(second) != summary.variants_sha256:
            raise FormatError(f"{self.result_path(batch)} is damaged: its checksum differs")
        return summary

    def variants(self, kernel: str, batches: Iterable[str]) -> Iterator[Variant]:
        for batch in batches:
            if batch not in self._variants:
                line = self._result_lines(batch)[1]
                self._variants[batch] = json_records.loads(BatchVariants, line, self.result_path(batch))
            for variant in self._variants[batch].by_kernel.get(kernel, ()):
                reason = self.findings.get(variant.key)
                yield replace(variant, status="failed", reason=reason) if reason else variant

    def record(self, kernel: IndexedKernel) -> KernelRecord:
        """A kernel as it was built, before any device saw it."""
        inputs = (item for batch in kernel.batches for item in self.summary(batch).inputs.items())
        sources = {path: sha256 for path, sha256 in sorted(inputs, key=lambda item: item[0]) if sha256}
        variants = self.variants(kernel.signature.name, kernel.batches)
        return KernelRecord(kernel.signature, kernel.spec_sha256, sources, ()).with_variants(variants)

    def manifests(self) -> list[Manifest]:
        return [load_manifest(self.read(path), path) for path in self.manifest_paths()]

    def write_manifest(self, manifest: Manifest) -> Path:
        path = self.manifest_path(manifest.hardware.id)
        files.write_if_changed(path, json_records.dumps(manifest, indent=1))
        return path

    def binary(self, variant: Variant) -> bytes:
        path = self.path / str(variant.binary)
        try:
            data = self.read(path)
        except OSError as error:
            raise FormatError(f"cannot read {path}: {error.strerror}; run kbuild again") from None
        if files.digest(data) != variant.binary_sha256:
            raise FormatError(f"{path} is damaged: its checksum differs; run kbuild again")
        return data
