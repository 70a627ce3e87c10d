"""Calls in forked children. Each parent is a new process, so that it has started only what the test says."""

import sys
import textwrap

import pytest
from support.exports import Exported
from support.projects import Project

SOFTWARE, CUDA = ("cpu", "wgpu", "opencl"), ("cpu", "cuda")
PRELUDE = """
import ctypes, os, signal, sys
import numpy as np
X = np.zeros(1 << 21, "f4")

def in_child(work):
    if not (pid := os.fork()):
        signal.alarm(60)
        work()
        sys.exit(7)  # with all finalisers
    assert os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == 7

def check(call, *args):
    assert (call(*args) == 1).all()

def start_a_team():
    body = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(lambda data: None)
    ctypes.CDLL("libgomp.so.1").GOMP_parallel(body, None, 0, 0)

def refuses(call, *args):
    try:
        call(*args)
    except kbuild.DeviceError as error:
        assert "forked" in str(error) and "spawn" in str(error), error
    else:
        raise AssertionError("it ran")
"""


def run(tmp_path, script, *arguments):
    project = Project(tmp_path)
    project.env = {"OMP_NUM_THREADS": "3", "OPENBLAS_NUM_THREADS": "1"}
    done = project.run([sys.executable, "-c", PRELUDE + textwrap.dedent(script), *arguments])
    assert "Traceback" not in done.stderr


def test_cpu_kernels_run_in_children_and_grandchildren(built, tmp_path):
    script = """
        import kbuild, multiprocessing
        kernels = kbuild.load(sys.argv[1])
        bound = kernels["add_one"].bind(X)
        def calls():
            check(bound)
            check(kernels["add_one"], X)
            assert len(os.listdir("/proc/self/task")) >= 3
        for _ in range(2):
            calls()
            in_child(lambda: (calls(), check(kernels["evens"], X + 0.5), in_child(calls)))
        signal.alarm(60)
        with multiprocessing.get_context("fork").Pool(2) as pool:
            check(np.array, pool.map(kernels["add_one"], [X] * 4))
    """
    run(tmp_path, script, built("cpu").build_dir)


@pytest.mark.parametrize("imported", ["import kbuild", ""])
def test_a_child_loads_kernels_though_its_parent_used_openmp_for_something_else(built, tmp_path, imported):
    script = f"""
        {imported}
        def work():
            import kbuild
            add_one = kbuild.load(sys.argv[1])["add_one"]
            check(add_one, X)
            in_child(lambda: check(add_one, X))
        start_a_team()
        in_child(work)
    """
    run(tmp_path, script, built("cpu").build_dir)


def test_a_child_that_loads_openmp_itself_keeps_its_cores(built, tmp_path):
    script = """
        def work():
            ctypes.CDLL("libgomp.so.1")
            import kbuild
            check(kbuild.load(sys.argv[1])["add_one"], X)
            assert len(os.listdir("/proc/self/task")) >= 3
        in_child(work)
    """
    run(tmp_path, script, built("cpu").build_dir)


def test_a_fork_waits_for_another_threads_first_call(built, tmp_path):
    script = """
        import kbuild, threading, time
        from kbuild.backends.cpu.device import CpuDevice
        add_one, is_loading, load = kbuild.load(sys.argv[1])["add_one"], threading.Event(), CpuDevice.load
        CpuDevice.load = lambda *args: (is_loading.set(), time.sleep(0.2), load(*args))[2]
        threading.Thread(target=add_one, args=[X]).start()
        is_loading.wait()
        in_child(lambda: check(add_one, X))
    """
    run(tmp_path, script, built("cpu").build_dir)


@pytest.mark.parametrize("backend", ["wgpu", "opencl", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_a_parents_driver_is_refused_in_a_child_and_left_unharmed(built, tmp_path, backend):
    script = """
        import gc, kbuild, threading
        folder, backend = sys.argv[1:]
        in_child(lambda: check(kbuild.load(folder, backend)["evens"], X + 0.5))
        held = {"kernel": kbuild.load(folder, backend)["evens"]}
        held["bound"] = held["kernel"].bind(X + 0.5)
        check(held["bound"])
        def work():
            refuses(held["bound"])
            refuses(held["kernel"], X)
            refuses(held["kernel"], X[:8])
            refuses(kbuild.load(folder, backend)["evens"], X)
            check(kbuild.load(folder)["evens"], X + 0.5)
            for _ in range(32):  # they take over the stacks of the driver's threads
                threading.Thread(target=signal.pause, daemon=True).start()
            held.clear()
            gc.collect()
        in_child(work)
        check(held["bound"])
    """
    run(
        tmp_path,
        script,
        built(*(CUDA if backend == "cuda" else SOFTWARE), kernels=["evens"]).build_dir,
        backend,
    )


@pytest.mark.gpu
def test_repeated_calls_on_cuda_tensors_are_refused_in_a_child(built, tmp_path):
    pytest.importorskip("torch")
    script = """
        import kbuild, torch
        evens, x = kbuild.load(sys.argv[1])["evens"], torch.full([8], 0.5, device="cuda")
        bound = evens.bind(x)
        for _ in range(3):
            check(evens, x)
        in_child(lambda: (refuses(evens, x), refuses(bound), check(evens, X + 0.5)))
        check(bound)
    """
    run(tmp_path, script, built(*CUDA, kernels=["evens"]).build_dir)


def test_exported_c_runs_in_a_child(built, tmp_path):
    Exported(built(*SOFTWARE, kernels=["evens"]).build_dir, tmp_path)
    script = """
        class Queue(ctypes.Structure):
            _fields_ = (("backend", ctypes.c_int), ("stream", ctypes.c_void_p))
        library = ctypes.CDLL("./k.so")
        library.k_cpu.restype = Queue
        def evens():
            x, y = np.full((2, 1 << 24), 0.5, "f4")
            assert library.k_evens_f32(library.k_cpu(), x.ctypes, y.ctypes, ctypes.c_int64(x.size)) == 0
            return y
        for use_openmp in (start_a_team, evens):
            use_openmp()
            in_child(lambda: check(evens))
        check(evens)
        assert len(os.listdir("/proc/self/task")) >= 3
    """
    run(tmp_path, script)
