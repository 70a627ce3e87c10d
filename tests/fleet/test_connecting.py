import shutil
import socket
import subprocess
import sys
from types import SimpleNamespace

import pytest
from support.fleets import HOST, Cluster
from support.projects import DOUBLE, need

import kbuild
from kbuild.fleet import link

pytest.importorskip("distributed", reason="needs the extra 'distributed'")

# With a thread, kbuild cannot fork, so its children do not simply inherit the settings.
WITH_SETTINGS = """
import sys, threading, dask, kbuild
address, certificate, key = sys.argv[1:]
threading.Thread(target=threading.Event().wait, daemon=True).start()
tls = {"ca-file": certificate, "client": {"cert": certificate, "key": key}}
with dask.config.set({"distributed.comm.tls": tls}):
    print(kbuild.build(targets="cpu", probe=False, scheduler=address).compiled)
"""


def test_a_local_build_imports_neither_dask_nor_the_fleet(project):
    project.write("double.yaml", DOUBLE)
    script = "import sys, kbuild; kbuild.build(targets='cpu', compile=False); print(*sys.modules)"
    modules = project.run([sys.executable, "-c", script]).stdout.split()
    assert "kbuild.driver.building" in modules
    assert not [name for name in modules if name.startswith(("dask", "distributed", "kbuild.fleet"))]


@pytest.mark.parametrize("address", ["", HOST, f"tcp://{HOST}", f"tcp://{HOST}:99999", f"http://{HOST}:1"])
def test_what_is_not_an_address_is_refused(tmp_path, address):
    with pytest.raises(kbuild.Error, match="write tcp://HOST:PORT"):
        kbuild.build(tmp_path, build_dir=tmp_path / "build", scheduler=address)


def test_a_scheduler_that_cannot_be_reached_is_a_clear_error(project):
    project.write("double.yaml", DOUBLE)
    with socket.socket() as closed:
        closed.bind((HOST, 0))  # and never listens, so no other program can take the port
        address = f"tcp://{HOST}:{closed.getsockname()[1]}"
        done = project.kbuild("specs", "--target", "cpu", "--scheduler", address, status=2)
    (line,) = done.stderr.splitlines()
    assert f"cannot reach the scheduler at {address}" in line
    assert "refused" in line


def test_a_refusal_is_named_though_dasks_last_attempt_ran_out_of_time(monkeypatch):
    def cut_short(*arguments, **options):
        raise OSError("Timed out trying to connect") from TimeoutError()

    monkeypatch.setattr("distributed.Client", cut_short)
    with socket.socket() as closed:
        closed.bind((HOST, 0))
        request = SimpleNamespace(address=f"tcp://{HOST}:{closed.getsockname()[1]}", config={})
        with pytest.raises(kbuild.Error, match="refused"):
            link._connect(request)


def make_certificate(folder, name):
    """It signs itself, so it is its own authority."""
    if shutil.which("openssl") is None:
        pytest.skip("needs openssl")
    path = folder / f"{name}.pem"
    request = ["req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1", "-nodes"]
    key = path.with_suffix(".key")
    subprocess.run(
        ["openssl", *request, "-subj", f"/CN={name}", "-out", path, "-keyout", key],
        check=True,
        capture_output=True,
    )
    return path, key


def tls_settings(authority, certificate, key):
    prefix = "DASK_DISTRIBUTED__COMM__TLS__"
    values = {"CA_FILE": authority, "CLIENT__CERT": certificate, "CLIENT__KEY": key}
    return {prefix + name: str(value) for name, value in values.items()}


@pytest.mark.thorough
def test_tls_works_and_a_scheduler_that_dies_leaves_finished_work_kept(tmp_path):
    need("cpu")
    (trusted, key), stranger = make_certificate(tmp_path, "trusted"), make_certificate(tmp_path, "stranger")
    options = ["--tls-ca-file", trusted, "--tls-cert", trusted, "--tls-key", key]
    with Cluster(tmp_path, *options, protocol="tls") as cluster:
        cluster.start_worker("only")
        project = cluster.records.project(tmp_path / "project")
        project.write("double.yaml", DOUBLE)
        command = ["specs", "--target", "cpu", "--no-probe", "--scheduler", cluster.address]
        assert cluster.address.startswith("tls://")

        project.env |= tls_settings(stranger[0], *stranger)
        assert "certificate" in project.kbuild(*command, status=2).stderr.lower()
        assert project.run([sys.executable, "-c", WITH_SETTINGS, command[-1], trusted, key]).stdout == "2\n"
        assert {job["by"] for job in cluster.records.take("compiles")} == {"only"}

        project.env |= tls_settings(trusted, trusted, key)
        project.edit("double.yaml", "[1, 4]", "[1, 4, 8]")
        done, _ = cluster.with_a_kill(
            "compile", lambda: project.kbuild(*command, status=1), victim="scheduler"
        )
    assert f"the scheduler at {command[-1]} is gone" in done.stderr
    assert project.build(probe=False)["compiled"] == 1
