"""From a kernel's loops to entry points and a launch plan. `pipeline` lists the passes in order."""

from kbuild.passes.pipeline import PASSES, Observer, lower, verifier

__all__ = ["PASSES", "Observer", "lower", "verifier"]
