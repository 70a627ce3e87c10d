"""What the front end refuses as too large. Each limit is far past real kernels, and is met in about a second.

The limits on depth also keep this and every later pass well inside Python's stack.
"""

INCLUDE_DEPTH = 64
INCLUDES = 10_000
TOKENS = 500_000
"""Tokens read from files and made by macros, together."""
TOKEN_LENGTH = 4096
MACRO_DEPTH = 64
"""Macro calls within the arguments of macro calls."""
NESTING = 96
"""Statements, brackets and operators within one another, counted on through the helpers they call."""
BLOCK_DEPTH = 64
"""Blocks within one another in the IR. WGSL guarantees 127, and the lowering adds some."""
TYPE_DEPTH = 16
OPERATIONS = 100_000
"""Statements and operators, once helpers are inlined and vectors are split into lanes."""
ARRAY_ELEMENTS = 1 << 18
VECTOR_LANES = 16
PRINTED_VALUES = 32
"""In one `printf`, as in CUDA."""
POINTER_CASES = 64
"""Copies of one statement, one for each way its pointers may point."""
