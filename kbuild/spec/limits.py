"""The limits on specs. Each is far above real use, and is there so that a refusal is quick."""

FILE_BYTES = 1 << 20
NESTING = 32
# In one file, with its aliases expanded. A long text counts as several values.
VALUES = 50_000
CHARACTERS_PER_VALUE = 32
# Every kernel of a project takes a copy of the defaults.
DEFAULT_VALUES = 2_000

NAME_LENGTH = 64
EXPRESSION_LENGTH = 2_000
# Under half of what plans may hold, since printing an expression can add brackets.
EXPRESSION_DEPTH = 40
AXES = 16
# Of arguments, constants, macros, constraints, steps, implementations or workloads in one kernel.
ITEMS = 256
# The params that tune `elementwise` and `reduce`. Up to these, a group's tile has a 32-bit size.
KNOBS = {"KEEP": 4_096, "SPLIT": 65_536}

# For one target, over all of a run's kernels, before constraints prune any.
VARIANTS = 100_000
# The variants of a case that are all built, even if kbuild.lock names some.
BUILT_WHOLE = 64
# A file's name has at most 255 bytes, and suffixes are added to an entry point's.
ENTRY_NAME_LENGTH = 200

# Past this many mistakes, reading stops: nobody would read the rest.
ERRORS = 100
