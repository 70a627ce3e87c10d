"""However a build came about, it holds the same code."""

import random
import shutil
import struct
import sys

import pytest
import yaml
from support.graphs import GraphProject, tree
from support.projects import need

from kbuild.graph.batching import batch_count

TARGET = "cuda:sm_90"
EDITS = 5
SOURCES = {
    "portable.okl": """
        #include "shared.h"
        @kernel void k(const T *x, T *y, const int n) {
          for (int i = 0; i < n; ++i; @tile(INNER_X, @outer, @inner)) y[i] = SHARED * OWN * x[i] + VEC;
        }
    """,
    "native.cu": """
        #include "shared.h"
        __global__ void k(const T *x, T *y, int n) { y[threadIdx.x] = SHARED * OWN * x[n] + VEC; }
    """,
    "shared.h": "#define SHARED 2\n",
}
BODIES = {
    "inline": {"elementwise": "y = OWN * x"},
    "portable": {"source": "portable.okl", "entry": "k"},
    "native": {"source": {"cuda": "native.cu"}, "entry": "k", "grid": ["1"]},
}


def write_spec(project, name, rng):
    spec = {
        "name": name,
        "dtypes": rng.sample(["f32", "f64", "i32"], rng.randint(1, 2)),
        "vector_sizes": rng.sample([1, 2, 4], rng.randint(1, 2)),
        "max_inner_dims": [64],
        "defines": {"OWN": rng.randint(2, 3)},
        "args": {"x": "in T[n]", "y": "out T[n]", "n": "i32"},
        "workloads": [{"n": 64}],
    }
    project.write(f"{name}.yaml", yaml.safe_dump(spec | BODIES[name], sort_keys=False))


def machine_code(cubin, name):
    """The bytes of an entry point's own section."""
    (table,), (size, count, strings) = (
        struct.unpack_from("<Q", cubin, 40),
        struct.unpack_from("<3H", cubin, 58),
    )
    sections = [struct.unpack_from("<I20xQQ", cubin, table + size * number) for number in range(count)]
    names = cubin[sections[strings][1] :]
    ((start, length),) = [
        one[1:] for one in sections if names[one[0] :].startswith(f".text.{name}\0".encode())
    ]
    return cubin[start : start + length]


def entry_points(project):
    found = {}
    for record in project.info():
        name, cubin = record["entrypoint_name"], (project.build_dir / record.pop("binary")).read_bytes()
        found[name] = record, machine_code(cubin, name)
    return found


@pytest.fixture(scope="module")
def on_cuda(tmp_path_factory, installed):
    need("cuda", to_run=False)
    project, rng = GraphProject(tmp_path_factory.mktemp("cuda"), installed), random.Random(0)
    for name, text in SOURCES.items():
        project.write(name, text)
    for name in BODIES:
        write_spec(project, name, rng)
    project.build("-j", "1", targets=[TARGET], probe=False)
    return project


@pytest.mark.thorough
def test_a_seeded_sequence_of_edits_ends_equal_to_a_clean_build(on_cuda, tmp_path):
    project, rng = on_cuda.copy(tmp_path / "edited"), random.Random(1)
    for _ in range(EDITS):
        name = rng.choice(list(BODIES))
        (project.specs / f"{rng.choice(list(BODIES))}.yaml").unlink(missing_ok=True)
        write_spec(project, name, rng)
        if rng.random() < 0.5:
            project.write("shared.h", f"#define SHARED {rng.randint(2, 4)}\n")
        if rng.random() < 0.5:
            project.ninja()
        else:
            project.build(targets=[TARGET], probe=False)
    for name in BODIES:
        if not (project.specs / f"{name}.yaml").exists():
            write_spec(project, name, rng)
    project.ninja()
    clean = project.copy(tmp_path / "clean", with_build=False)
    shutil.rmtree(clean.cache)
    clean.build(targets=[TARGET], probe=False)
    assert entry_points(project) == entry_points(clean)
    assert tree(project.build_dir, "src", "jobs") == tree(clean.build_dir, "src", "jobs")


@pytest.mark.parametrize(("fixture", "target"), [("on_cuda", TARGET), ("original", "cpu")])
def test_clean_builds_are_the_same_bytes_in_any_folder_with_any_jobs(request, tmp_path, fixture, target):
    project = request.getfixturevalue(fixture)
    other = project.copy(tmp_path / "a deeper" / "folder", with_build=False)
    shutil.rmtree(other.cache)
    # With a second thread, the workers are new processes and not forks.
    script = f"""if True:
        import threading, kbuild
        threading.Thread(target=threading.Event().wait, daemon=True).start()
        assert kbuild.build("specs", targets="{target}", probe=False, jobs=3).ok
    """
    other.run([sys.executable, "-P", "-c", script])
    parts = ("src", "bin", "internal", "jobs", "results", "index.json")
    first, second = tree(project.build_dir, *parts), tree(other.build_dir, *parts)
    assert [name for name in first | second if first.get(name) != second.get(name)] == []


def test_one_bad_variant_fails_alone_in_its_batch_and_only_a_crash_is_tried_again(built):
    built.edit("portable.yaml", "dtypes:", "params: {P: [1, 2, 3, 4, 5, 6]}\ndtypes:")
    built.edit("portable.okl", "@kernel", "#if P == 2\n#error the front end refuses\n#endif\n@kernel")
    built.wrap_compiler("""
        for word in "$@"; do
          case $word in *.c) grep -q P4 "$word" && echo "error: the compiler refuses" >&2 && exit 1;; esac
          case $word in *.c) grep -q P6 "$word" && [ ! -e ../mended ] && ulimit -c 0 && kill -SEGV $$;; esac
        done
    """)
    built.compiled(status=1)
    records = {one["entrypoint_name"][-2:]: one for one in built.info("portable")}
    assert [name for name, one in records.items() if one["status"] == "built"] == ["P1", "P3", "P5"]
    assert "the front end refuses" in records["P2"]["reason"]
    assert "the compiler refuses" in records["P4"]["reason"]
    assert "crashed" in records["P6"]["reason"]
    (built.root / "mended").touch()
    failures = built.build(probe=False, status=1)["failures"]
    assert [one["entrypoint_name"][-2:] for one in failures] == ["P2", "P4"]
    assert built.compiled(status=1) == 0


@pytest.mark.parametrize(
    ("variants", "batches"), [(1, 1), (31, 1), (64, 4), (256, 16), (1024, 16), (1025, 17)]
)
def test_a_kernel_is_spread_over_batches_that_are_neither_tiny_nor_too_large(variants, batches):
    assert batch_count(variants, 64) == batches
