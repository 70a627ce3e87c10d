"""The kernel IR. It knows no source language and no backend.

`nodes` defines it, `build` makes it, `walk` and `effects` ask about it, and `rewrite` changes it.
`text` prints it, and `verify` checks it. `tiles` describes matrix units and their operations.
"""

from kbuild.core.dtypes import *  # noqa: F403
from kbuild.ir.nodes import *  # noqa: F403
