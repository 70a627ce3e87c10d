"""Whatever is done to a spec, it is read or refused with places. Nothing else is raised."""

import copy
import os

import yaml
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support.specs import EXAMPLES, choices, read

from kbuild.core.errors import SpecError, UsageError
from kbuild.spec.models import ImplementationModel, KernelModel

FUZZ = settings(
    max_examples=int(os.environ.get("KBUILD_FUZZ_EXAMPLES", 250)),
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
WORDS = [
    *("T", "U", "ACC", "VEC", "n", "x", "y", "rows", "TILE", "ORDER", "f32", "i8", "cuda", "cpu", "portable"),
    *("in T[n]", "out ACC[]", "out U[n] = -1", "scratch T[VEC]", "inout u8[sizeof(f32), n / 0]", "sizeof(T)"),
    *("scale.cu", "scale.okl", "cuda:sm_1", "references.py:axpy", "sum(x)", "y = x", "min(n)", "1e999", ""),
]
KEYS = st.sampled_from([*KernelModel.model_fields, *ImplementationModel.model_fields, "kernels", *WORDS])
VALUES = st.recursive(
    st.sampled_from([*WORDS, None, True, 0, 1, -1, 4, 0.5, 2**63, float("nan"), float("inf")]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=2),
    max_leaves=4,
)
PIECES = st.sampled_from(
    [*"[]{}():,-#&*!|>'\"%@?=.\\/\t\n \0é\xa0\u2028", "<<: ", "\n---\n", "&a ", "*a", *WORDS]
)


def read_or_refuse(project, text):
    try:
        for kernel in read(project, text.encode()):
            assert choices(kernel)
    except SpecError as error:
        assert all(one.span and one.span.line >= 1 and one.span.column >= 1 for one in error.diagnostics)
    except UsageError as error:
        assert "no kernel is specified" in str(error)


def containers(value):
    if isinstance(value, dict | list):
        yield value
        for inner in value.values() if isinstance(value, dict) else value:
            yield from containers(inner)


@FUZZ
@given(data=st.data())
def test_a_spec_with_other_values_never_crashes_the_reader(project, data):
    spec = yaml.load(data.draw(st.sampled_from(EXAMPLES)), yaml.CSafeLoader)
    for _ in range(data.draw(st.integers(1, 3))):
        place = data.draw(st.sampled_from(list(containers(spec))))
        if isinstance(place, list):
            place[data.draw(st.integers(0, len(place))) :] = [data.draw(VALUES)]
            continue
        key = data.draw(st.sampled_from([*place, "name"]) | KEYS)
        if place.pop(key, None) is None or data.draw(st.booleans()):
            place[key] = copy.deepcopy(data.draw(VALUES))
    read_or_refuse(project, yaml.dump(spec, sort_keys=False))


@FUZZ
@given(
    text=st.sampled_from(EXAMPLES),
    edits=st.lists(st.tuples(st.integers(0, 2000), st.integers(0, 6), PIECES), min_size=1, max_size=3),
)
def test_a_spec_with_slips_of_the_hand_never_crashes_the_reader(project, text, edits):
    for position, removed, piece in edits:
        position %= len(text)
        text = text[:position] + piece + text[position + removed :]
    read_or_refuse(project, text)
