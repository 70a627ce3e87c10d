"""Builds of tests/shipping_specs, made once for the tests of the runtime and of export."""

import shutil
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pytest

from kbuild.core.dtypes import DTYPES
from kbuild.core.manifest import SCHEMA, Manifest, Timing
from kbuild.runtime import bundle
from kbuild.runtime.library import open_catalog
from support.projects import Project, need

SPECS = Path(__file__).parents[1] / "shipping_specs"
FIRST_FORMAT = Path(__file__).parents[1] / "runtime" / "format1.kbundle"
RUNNING = ["cpu", "wgpu", pytest.param("cuda", marks=pytest.mark.gpu)]


@cache
def _build(base, targets, kernels):
    project = Project(base / "-".join(["shipping", *targets, *kernels]).replace(":", "-"))
    shutil.copytree(SPECS, project.specs)
    if targets == ("wgpu",):
        (project.specs / "scalars.yaml").unlink()
    project.build(*(word for name in kernels for word in ("-k", name)), targets=targets, probe=False)
    return project


@pytest.fixture(scope="session")
def built(tmp_path_factory):
    """`built("cpu")` is a project that was compiled for those targets and not probed. Do not change it."""

    def build(*targets, kernels=()):
        for target in targets:
            need(target.partition(":")[0], to_run=":" not in target)
        return _build(tmp_path_factory.getbasetemp(), targets, tuple(kernels))

    return build


def _aligned(variant):
    """A CPU's vectors take any address. So that tests on one meet alignment, these ask for a GPU's."""
    if variant.tuning.get("VEC", 1) == 1 or variant.plan.alignment_bytes:
        return variant
    arrays = (one for one in variant.plan.params if one.kind != "scalar")
    needs = {one.name: variant.tuning["VEC"] * DTYPES[one.dtype].size_bytes for one in arrays}
    return replace(variant, plan=replace(variant.plan, alignment_bytes=needs))


def made_up_manifest(record, hardware, microseconds, target=None):
    """`microseconds(variant)` gives a variant's time by the value of each size, or None if it failed."""
    variants = []
    for variant in record.variants:
        if variant.is_usable and target in (None, variant.target):
            times = microseconds(variant)
            timings = tuple(
                Timing(dict(zip(record.signature.sizes, np.ravel(sizes).tolist(), strict=True)), time, 0.0, 1)
                for sizes, time in (times or {}).items()
            )
            status = "failed" if times is None else "ok"
            variants.append(replace(_aligned(variant), status=status, timings=timings))
    kernels = {record.signature.name: record.with_variants(variants)}
    return Manifest(SCHEMA, hardware, None, kernels)


def write_bundle(path, build_dir, name, manifests=(), target=None):
    """A bundle of one kernel's variants as they are, with no pruning. `target` relabels them."""
    catalog = open_catalog(build_dir)
    record = catalog.record(name)
    variants = (
        replace(_aligned(one), target=target or one.target) for one in record.variants if one.is_usable
    )
    record = record.with_variants(variants)
    binaries = {variant.binary: catalog.binary(variant) for variant in record.variants}
    path.write_bytes(bundle.pack([record], manifests, binaries))
    return path
