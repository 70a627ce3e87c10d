"""The C core on its own: its arithmetic against Python's, and its memory under ASan and UBSan.

KBUILD_TEST_EXAMPLES=N makes the fuzzing N times as long.
"""

import os
import random
import sys
import zipfile
from pathlib import Path

import pytest
from support.exports import LIBRARIES, run
from support.expressions import random_expression
from support.projects import REPOSITORY, copy_kbuild

import kbuild
from kbuild.core.evaluate import evaluate
from kbuild.core.expr import ExprError, unparse
from kbuild.core.plan import Launch, Let, Param, Plan
from kbuild.runtime import compiling, library_tables
from kbuild.runtime.schedules import resolve

SANITIZED = ["-O1", "-g", "-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all"]
ROUNDS = 3000 * int(os.environ.get("KBUILD_TEST_EXAMPLES", 1))


def test_random_expressions_have_pythons_value_or_none():
    rng = random.Random(7)
    for _ in range(3000):
        text = unparse(random_expression(rng, rng.choice([1, 1, 2, 3]), rng.random() < 0.6))
        try:
            wanted = evaluate(text, {})
        except ExprError:
            wanted = None
        dtype = "f64" if isinstance(wanted, float) else "u64" if wanted and wanted > 0 else "i64"
        try:
            (launch,) = resolve(
                Plan((Param("v", "scalar", dtype),), (Let("v", text), Launch("k"))), {}
            ).dispatches
            found = launch.scalars["v"]
        except kbuild.ArgumentError as error:
            assert str(error).startswith(text[:200])
            found = None
        assert repr(found) == repr(wanted), text


def test_no_damage_to_a_bundle_or_its_tables_is_unsafe(built, tmp_path):
    kbuild.bundle(built("cpu").build_dir, bundle := tmp_path / "k.kbundle")
    kbuild.export(bundle, "c", tmp_path, embed=False)
    tables = zipfile.ZipFile(bundle).extract(library_tables.MEMBER, tmp_path)
    source = Path(__file__).with_name("fuzz_tables.c")
    run("cc", *SANITIZED, f"-I{tmp_path}", source, "-o", tmp_path / "fuzz", *LIBRARIES)
    answer = run(tmp_path / "fuzz", bundle, tables, ROUNDS, tmp_path / "mutant")
    read, selected, loaded = map(int, answer.split())
    assert ROUNDS / 4 < read < ROUNDS < selected and 0 < loaded < ROUNDS / 16


CALLS = """
import sys, pytest, support.shipping
from pathlib import Path
from support.projects import Project
support.shipping._build = lambda *_: Project(Path(sys.argv[1]))
sys.exit(pytest.main(["-q", "-x", "-p", "no:cacheprovider", "-k", sys.argv[2], sys.argv[3]]))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it preloads Linux's ASan")
def test_calls_and_mistakes_from_python_are_clean_under_the_sanitizers(built, tmp_path):
    copy = copy_kbuild(tmp_path)
    compiling.compile_extension(copy / "kbuild/runtime" / compiling.FILE_NAME, *SANITIZED)
    env = {
        "PYTHONPATH": f"{copy}:{REPOSITORY / 'tests'}",
        "PYTHONSAFEPATH": "1",
        "PYTHONMALLOC": "malloc",
        "LD_PRELOAD": run("cc", "-print-file-name=libasan.so").strip(),
        "ASAN_OPTIONS": "detect_leaks=0:allocator_may_return_null=1",
    }
    assert str(copy) in run(sys.executable, "-c", "import kbuild; print(kbuild.__file__)", **env)
    chosen = "not (wgpu or cuda or limit or launchers or two_to_the)"
    tests = Path(__file__).with_name("test_calls.py")
    assert " passed" in run(sys.executable, "-c", CALLS, built("cpu").root, chosen, tests, **env)
