"""Which variant a call gets, from manifests whose timings are made up."""

import numpy as np
import pytest
from support.native import device
from support.shipping import made_up_manifest, write_bundle

import kbuild
from kbuild.core.hardware import Hardware
from kbuild.runtime.bundling import make_bundle
from kbuild.runtime.library import open_catalog


@pytest.fixture
def here():
    return device("cpu").info.hardware


@pytest.fixture
def tune(built, tmp_path):
    """Takes pairs of a hardware and its timings, and gives a bundle of `add_one`."""
    build_dir = built("cpu").build_dir
    record = open_catalog(build_dir).record("add_one")

    def bundle(*tunings, **options):
        manifests = [made_up_manifest(record, hardware, times) for hardware, times in tunings]
        return write_bundle(tmp_path / "k.kbundle", build_dir, "add_one", manifests, **options)

    return bundle


def wins(small, large=None):
    """The variants whose names end so win at 100 and at 10,000 elements. Wider groups come next."""

    def times(variant):
        others = 1000 - variant.tuning["INNER_X"]
        winners = {100: small, 10000: large or small}
        return {n: 1 if variant.entrypoint_name.endswith(ending) else others for n, ending in winners.items()}

    return times


def chosen(bundle, n=100, start=0):
    selection = kbuild.load(bundle)["add_one"].select(np.zeros(n + start, np.float32)[start:])
    return selection.entrypoint_name.removeprefix("add_one_f32_"), selection.match


def test_the_closest_hardware_decides(tune, here):
    other = (Hardware.of("cpu", "another", here.name, here.parallelism), wins("v1_b64"))
    cousin = (Hardware.of("cpu", here.fingerprint, "Another", here.parallelism), wins("v1_b128"))
    sibling = (Hardware.of("cpu", here.fingerprint, here.name, 999), wins("v4_b64"))
    assert chosen(tune(other)) == ("v4_b128", "untuned")
    assert chosen(tune(other, cousin)) == ("v1_b128", "fingerprint")
    assert chosen(tune(other, cousin, sibling)) == ("v4_b64", "fingerprint")
    assert chosen(tune(other, cousin, sibling, (here, wins("v1_b64")))) == ("v1_b64", "exact")


def test_the_nearest_workload_by_log_distance_decides(tune, here):
    bundle = tune((here, wins("v1_b64", "v4_b64")))
    assert [chosen(bundle, n)[0] for n in (0, 999, 1001, 10**6)] == ["v1_b64", "v1_b64", "v4_b64", "v4_b64"]


def test_an_unaligned_array_gets_the_best_variant_that_takes_it(tune, here):
    assert chosen(tune((here, wins("v4_b64"))), start=1) == ("v1_b128", "exact")


def test_a_variant_that_failed_anywhere_is_not_tried_on_new_hardware(tune):
    other = Hardware.of("cpu", "another", "A", 1)
    assert chosen(tune((other, lambda one: None if one.tuning["VEC"] == 4 else {}))) == ("v1_b128", "untuned")


def test_another_instruction_set_is_an_error_that_lists_both_sides(tune, here):
    with pytest.raises(kbuild.Unavailable, match=rf"has: cpu:another\n.*machine has: {here.id}"):
        chosen(tune(target="cpu:another"))


def test_a_bundle_keeps_only_winners_and_what_they_fall_back_on(tune, here):
    whole = tune((here, wins("v4_b64")))
    before = [chosen(whole, n, start) for n in (100, 10000) for start in (0, 1)]
    whole.write_bytes(make_bundle([open_catalog(whole)]))
    assert [chosen(whole, n, start) for n in (100, 10000) for start in (0, 1)] == before
    names = [
        one.entrypoint_name for one in kbuild.load(whole)["add_one"].variants if one.dtypes["T"] == "f32"
    ]
    assert names == ["add_one_f32_v1_b128", "add_one_f32_v4_b64"]


def test_host_arrays_go_to_the_cpu_unless_a_backend_is_chosen(built):
    project, x = built("cpu", "wgpu", kernels=["add_one"]), np.zeros(3, np.float32)
    assert project.load()["add_one"].select(x).target.startswith("cpu")
    assert project.load("wgpu")["add_one"].select(x).target == "wgpu"
    with pytest.raises(kbuild.Unavailable, match="has: cpu"):
        built("cpu").load("wgpu")["add_one"](x)
