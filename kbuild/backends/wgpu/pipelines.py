"""Makes a compute pipeline with kbuild's binding layout. Validation and launching both use it."""

from collections.abc import Sequence
from typing import Any

from kbuild.core.plan import Param

# WGSL rounds a struct's size up to its alignment, and authors pad uniforms to this by habit.
UNIFORM_PADDING_BYTES = 16
_BINDING_TYPES = {"read": "read-only-storage", "write": "storage"}


def create_pipeline(device: Any, module: Any, entry: str, params: Sequence[Param]) -> Any:
    # An automatic layout would leave out the bindings that this entry point does not use.
    types = [_BINDING_TYPES[param.kind] for param in params if param.kind != "scalar"]
    if len(types) < len(params):
        types.append("uniform")
    entries = [
        {"binding": index, "visibility": "COMPUTE", "buffer": {"type": kind}}
        for index, kind in enumerate(types)
    ]
    layout = device.create_bind_group_layout(label=entry, entries=entries)
    return device.create_compute_pipeline(
        label=entry,
        layout=device.create_pipeline_layout(label=entry, bind_group_layouts=[layout]),
        compute={"module": module, "entry_point": entry},
    )
