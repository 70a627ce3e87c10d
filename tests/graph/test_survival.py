"""Kills, full disks and simultaneous runs."""

import json
import os
import random
import resource
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import pytest
from support.graphs import COMMAND, FACTORS, leftovers, tree
from support.projects import NINJA

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="processes are found through Linux's /proc")

PATIENCE_SECONDS = 60
# While the file `hold` exists, a compile of kernels leaves its process id in `held` and hangs.
HOLDING = """
    here=$(dirname "$0")
    case "$*" in *kbuild_unit.c*)
      if [ -e "$here/hold" ]; then echo $$ > "$here/pid"; mv "$here/pid" "$here/held"; exec sleep 600; fi
    esac
"""


def start(project, command=COMMAND, **options):
    """All that the command starts inherits a mark, by which `processes` finds it and nothing else."""
    (project.root / "tmp").mkdir(exist_ok=True)
    environment = os.environ | project.env | {"MARK": str(project.root), "TMPDIR": str(project.root / "tmp")}
    return subprocess.Popen(
        command,
        cwd=project.root,
        env=environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=options.get("before", lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)),
    )


def processes(project):
    found = {}
    for folder in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if os.fsencode(f"MARK={project.root}") in (folder / "environ").read_bytes().split(b"\0"):
                found[int(folder.name)] = (folder / "comm").read_text().strip()
    return found


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def ended(project, run):
    """The command's errors, once it and all that it started are gone."""
    try:
        errors = run.communicate(timeout=PATIENCE_SECONDS)[1]
        wait_until(lambda: not processes(project))
    finally:
        for pid in processes(project):
            os.kill(pid, signal.SIGKILL)
    return errors


def parent_of(pid):
    return int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[1])


def assert_files_are_whole(folder):
    for path in (*folder.glob("*.json"), *folder.glob("jobs/**/*.json"), *folder.glob("results/**/*.jsonl")):
        assert [json.loads(line) for line in path.read_text().splitlines()]


def kill(victim, project, run):
    compiler = int((project.root / "held").read_text())
    match victim:
        case "command":
            run.kill()
        case "group":
            os.killpg(run.pid, signal.SIGKILL)
        case "ctrl-c":
            os.killpg(run.pid, signal.SIGINT)
        case "ninja":
            (pid,) = (pid for pid, name in processes(project).items() if name == "ninja")
            os.kill(pid, signal.SIGKILL)
        case "worker":
            os.kill(parent_of(compiler), signal.SIGKILL)
        case "compiler":
            os.kill(compiler, signal.SIGKILL)


@pytest.mark.parametrize(
    ("command", "victims"),
    [
        (COMMAND, ["command", "group", "ctrl-c", "ninja", "worker", "compiler"]),
        ((NINJA, "-C", "build"), ["group", "ctrl-c", "compiler"]),
    ],
    ids=["kbuild", "ninja"],
)
def test_a_kill_during_a_compile_leaves_no_process_and_is_not_remembered(built, command, victims):
    built.wrap_compiler(HOLDING)
    assert built.compiled() == 0
    built.edit("factor.j2", "4", "6")
    (built.root / "hold").touch()
    for victim in victims:
        run = start(built, command)
        wait_until((built.root / "held").exists)
        kill(victim, built, run)
        assert "Traceback" not in ended(built, run), victim
        assert run.returncode != 0, victim
        assert command is not COMMAND or not list((built.root / "tmp").iterdir()), victim
        (built.root / "held").unlink()
    (built.root / "hold").unlink()
    built.run(command)
    assert built.factors() == FACTORS | {"templated": 6}


@pytest.mark.thorough
def test_kills_at_seeded_moments_lose_nothing(built):
    rng, begun = random.Random(0), time.monotonic()
    built.edit("inline.yaml", "2 * x", "10 * x")
    built.compiled()
    seconds = time.monotonic() - begun
    for factor in range(11, 17):
        built.edit("inline.yaml", f"{factor - 1} * x", f"{factor} * x")
        run = start(built, rng.choice([COMMAND, COMMAND, (NINJA, "-C", "build")]))
        time.sleep(rng.uniform(0.2, 1) * seconds)
        rng.choice([os.kill, os.killpg])(run.pid, rng.choice([signal.SIGKILL, signal.SIGINT]))
        ended(built, run)
        assert_files_are_whole(built.build_dir)
    built.ninja()
    assert built.factors() == FACTORS | {"doubled": 16}
    assert built.compiled() == 0
    assert not leftovers(built.build_dir)


CTRL_C_AS_THE_GENERATOR_ENDS = """if True:
    import atexit, os, signal, sys, time

    @atexit.register
    def interrupt():
        if sys.argv[-1] == "generate":
            signal.signal(signal.SIGINT, signal.SIG_DFL)
            os.killpg(0, signal.SIGINT)
            time.sleep(60)
"""


def test_ninja_keeps_its_own_file_when_it_is_interrupted_while_regenerating(built, monkeypatch):
    built.edit("inline.yaml", "2 * x", "10 * x")
    (built.root / "site").mkdir()
    (built.root / "site/sitecustomize.py").write_text(CTRL_C_AS_THE_GENERATOR_ENDS)
    with monkeypatch.context() as patch:
        patch.setitem(built.env, "PYTHONPATH", f"{built.root / 'site'}{os.pathsep}{built.installed}")
        ended(built, run := start(built, (NINJA, "-C", "build")))
    assert run.returncode != 0
    built.ninja()
    assert built.factors() == FACTORS | {"doubled": 10}


DIE_AT_A_RENAME = """if True:
    import os, sys
    from kbuild.cli.main import main

    def die(event, arguments):
        if event == "os.rename" and str(arguments[1]).endswith(sys.argv[1]):
            os.kill(os.getpid(), 9)

    sys.addaudithook(die)
    main(["specs", "--target", "cpu", "--no-probe"])
"""


@pytest.mark.parametrize("file", ["index.json", "build.ninja", "finished.stamp"])
def test_a_bare_ninja_repairs_what_a_killed_command_left(built, file):
    built.edit_unseen("inline.yaml", "doubled", "renamed")
    built.run([sys.executable, "-P", "-c", DIE_AT_A_RENAME, file], status=-signal.SIGKILL)
    assert leftovers(built.build_dir)
    built.ninja()
    assert built.factors().keys() == FACTORS.keys() - {"doubled"} | {"renamed"}
    assert not leftovers(built.build_dir)


ON_A_SMALL_DISK = """
    disk=$1 free=$2; shift 2
    mount -t tmpfs tmpfs "$disk" && cp -a "$disk-outside/." "$disk" && cd "$disk" || exit 99
    mount -o remount,size=$(($(du -sk . | cut -f1) + free))k "$disk" || exit 99
    "$@"; status=$?
    rm -r "$disk-outside"; cp -a . "$disk-outside"; exit $status
"""


def can_mount(folder):
    command = ["unshare", "-rm", "mount", "-t", "tmpfs", "tmpfs", folder]
    return shutil.which("unshare") and subprocess.run(command, capture_output=True).returncode == 0


def run_out_of_room(project, free_kib):
    """On a small tmpfs in a private namespace where that is allowed, and else with a limit on file size."""
    if not can_mount(project.root):
        limit = (min(free_kib, 12) << 10,) * 2
        project.env["PYTHONDONTWRITEBYTECODE"] = "1"  # Python would leave cut-off bytecode behind
        run = start(project, before=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, limit))
        return ended(project, run), run.returncode
    (project.root / "tmp").mkdir(exist_ok=True)
    outside = shutil.copytree(project.root, f"{project.root}-outside")
    script = ["sh", "-c", ON_A_SMALL_DISK, "sh", str(project.root), str(free_kib)]
    run = start(project, ["unshare", "-rm", *script, *COMMAND])
    errors = ended(project, run)
    shutil.rmtree(project.root)
    Path(outside).rename(project.root)
    return errors, run.returncode


@pytest.mark.parametrize("free_kib", [60, 200])
def test_a_full_disk_is_an_error_that_leaves_no_trace(original, tmp_path, free_kib):
    project = original.copy(tmp_path / "disk", with_build=False)
    project.edit("second/inner.h", "3", "7")
    errors, status = run_out_of_room(project, free_kib)
    assert status == 1, errors
    assert "Traceback" not in errors
    assert_files_are_whole(project.build_dir)
    project.compiled()
    assert project.factors() == FACTORS | {"native": 7, "portable": 7}
    assert not leftovers(project.root)


def test_eight_runs_at_once_in_one_new_folder_compile_each_variant_once(unbuilt):
    unbuilt.edit("second/inner.h", "3", "7")
    runs = [start(unbuilt, [*COMMAND, "--json"]) for _ in range(8)]
    results = [json.loads(run.communicate()[0]) for run in runs]
    assert [result["exit_status"] for result in results] == [0] * 8
    assert sum(result["compiled"] for result in results) == 2
    assert unbuilt.factors() == FACTORS | {"native": 7, "portable": 7}
    assert unbuilt.is_settled()


def test_runs_at_once_in_several_folders_share_the_cache(unbuilt):
    unbuilt.edit("second/inner.h", "3", "7")
    runs = [start(unbuilt, [*COMMAND, "-B", name]) for name in ("build", "second", "third")]
    assert [(run.communicate(), run.returncode)[1] for run in runs] == [0] * 3
    assert tree(unbuilt.root / "second", "bin") == tree(unbuilt.root / "third", "bin")
    assert unbuilt.factors() == FACTORS | {"native": 7, "portable": 7}
