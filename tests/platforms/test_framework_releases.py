"""Releases of PyTorch and JAX that are too old. `.ci/oldest.sh` tries the oldest that are not."""

import re

import pytest
from support.projects import REPOSITORY
from support.shipping import FIRST_FORMAT

import kbuild
from kbuild.runtime import frameworks


@pytest.fixture
def kernel():
    kernels = kbuild.load(FIRST_FORMAT)
    return kernels[next(iter(kernels))]


def test_an_op_needs_a_pytorch_with_custom_ops(kernel, monkeypatch):
    torch = pytest.importorskip("torch")
    monkeypatch.setattr(torch, "__version__", "2.3.1+cu121")
    with pytest.raises(kbuild.Error, match=r"needs torch 2\.4 or later, and this is 2\.3\.1\+cu121"):
        kernel.torch_op()
    for version in ("2.4.0a0+git1", "2.10.0", "3.0"):
        monkeypatch.setattr(torch, "__version__", version)
        frameworks.require("torch")


def test_a_traced_call_needs_a_recent_jax(kernel, monkeypatch):
    jax = pytest.importorskip("jax")
    monkeypatch.setattr(jax, "__version__", "0.6.0")
    values = {arg.name: jax.numpy.ones(4) for arg in kernel.signature.args}
    with pytest.raises(kbuild.Error, match=r"needs jax 0\.6\.1 or later.*pip install --upgrade jax"):
        jax.jit(kernel)(**values)


def test_the_oldest_releases_are_those_that_are_tried_and_stated():
    script, manual = ((REPOSITORY / name).read_text() for name in (".ci/oldest.sh", "docs/platforms.md"))
    for name, title in (("torch", "PyTorch"), ("jax", "JAX")):
        version = re.escape(frameworks.OLDEST[name])
        assert re.search(rf"{name}==?{version}\b", script) and re.search(rf"\| {title} \| {version} ", manual)
