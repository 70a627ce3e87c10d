"""`--cache`, with MinIO on this machine as the S3 server."""

import os
import socket
import subprocess
from pathlib import Path

import pytest
from support.fleets import wait_until
from support.projects import DOUBLE, Project, need

from kbuild.core import files, remote_cache
from kbuild.core.folder import BuildFolder
from kbuild.core.remote_cache import Remote, RemoteCache

USER, PASSWORD = "tester", "only-for-tests"


def settings(port):
    return {
        "AWS_ACCESS_KEY_ID": USER,
        "AWS_SECRET_ACCESS_KEY": PASSWORD,
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "NO_PROXY": "127.0.0.1",
        "no_proxy": "127.0.0.1",
    }


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        return taken.getsockname()[1]


@pytest.fixture
def s3(tmp_path):
    """The settings of a server that has a bucket named `team`."""
    pytest.importorskip("s3fs")
    program = Path(os.environ.get("KBUILD_PLATFORMS_DIR", ""), "minio/bin/minio")
    if not program.is_file():
        pytest.skip("there is no MinIO; run .ci/platforms.sh and set KBUILD_PLATFORMS_DIR")
    port, log = free_port(), tmp_path / "minio.log"
    (tmp_path / "store/team").mkdir(parents=True)
    own = {
        "MINIO_ROOT_USER": USER,
        "MINIO_ROOT_PASSWORD": PASSWORD,
        "MINIO_BROWSER": "off",
        "MINIO_UPDATE": "off",
    }
    command = [program, "server", tmp_path / "store", "--address", f"127.0.0.1:{port}"]
    with (
        log.open("w") as output,
        subprocess.Popen(command, env=own | {"HOME": str(tmp_path)}, stdout=output, stderr=output) as server,
    ):
        try:
            wait_until(lambda: "API:" in log.read_text())
            yield settings(port)
        finally:
            server.kill()


def teammate(folder, env=()):
    """With a cache of their own, in which only the peaks are known."""
    need("cpu")
    project = Project(folder)
    project.write("double.yaml", DOUBLE)
    (folder / "cache").mkdir()
    (folder / "cache/peaks").symlink_to(files.cache_dir() / "peaks")
    project.env = {"KBUILD_CACHE_DIR": str(folder / "cache"), **dict(env)}
    return project


def test_a_fresh_clone_with_a_warm_cache_compiles_and_times_nothing(project, tmp_path, s3):
    need("cpu")
    project.write("double.yaml", DOUBLE)
    project.env = s3
    assert project.build("--cache", "s3://team/kernels")["notes"] == []
    clone = teammate(tmp_path / "clone", s3)
    result = clone.build("--cache", "s3://team/kernels", "--cache-read-only")
    assert (result["compiled"], result["timed"], result["notes"]) == (0, 0, [])
    assert clone.manifest()["kernels"] == project.manifest()["kernels"]


def test_a_damaged_entry_is_compiled_again_and_mended_unless_read_only(project, tmp_path):
    need("cpu")
    project.write("double.yaml", DOUBLE)
    project.build("--cache", shared := tmp_path / "shared", probe=False)
    (sha256,) = {one.binary_sha256 for one in project.load()["double_it"].variants}
    (entry,) = shared.glob(f"*/binaries/{sha256}")
    whole = entry.read_bytes()
    entry.write_bytes(damaged := whole[:-1] + bytes([whole[-1] ^ 1]))
    clone = teammate(tmp_path / "clone")
    assert clone.build("--cache", shared, "--cache-read-only", probe=False)["compiled"] == 2
    assert entry.read_bytes() == damaged
    clone.build("--cache", shared, probe=False)
    assert entry.read_bytes() == whole


def test_a_server_that_never_answers_is_waited_for_once(tmp_path, monkeypatch):
    pytest.importorskip("s3fs")
    (folder := BuildFolder(tmp_path)).state.mkdir()
    monkeypatch.setattr(remote_cache, "PATIENCE_SECONDS", 1)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        for name, value in (settings(silent.getsockname()[1]) | {"AWS_MAX_ATTEMPTS": "1"}).items():
            monkeypatch.setenv(name, value)
        cache = RemoteCache(folder, Remote("s3://team"))
        assert cache.get(["one"]) == {}
        cache.put({"two": pytest.fail})
    assert remote_cache.take_trouble(folder) == ["the remote cache was left out: it gave no answer in 1 s"]


def test_a_cache_that_cannot_be_used_fails_no_build_but_a_mistyped_one_is_refused(project):
    need("cpu")
    in_the_way = project.write("double.yaml", DOUBLE)
    (note,) = project.build("--cache", in_the_way, probe=False)["notes"]
    assert note.startswith("the remote cache was left out")
    assert "s4" in project.build("--cache", "s4://team", status=2)["errors"][0]
