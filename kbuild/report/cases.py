"""A case is what the caller chooses: the dtypes and the specialised constants."""

from kbuild.core.manifest import KernelRecord, SkippedWorkload, Variant, Winner
from kbuild.report import text


def case_name(one: Variant | Winner | SkippedWorkload) -> str:
    """Such as `f32 ORDER=3`."""
    return " ".join([*one.dtypes.values(), text.assignments(one.specialize)]).strip()


def largest_winners(record: KernelRecord) -> list[Winner]:
    """Each case's winner at its largest workload."""
    largest = {case_name(one): one for one in sorted(record.winners, key=lambda one: one.bytes)}
    return [one for one in record.winners if largest[case_name(one)] is one]
