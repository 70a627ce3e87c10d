"""Exported C's use of the CUDA driver: against a mock of it anywhere, and on a GPU where there is one."""

import random
import sys
from concurrent.futures import ThreadPoolExecutor
from ctypes import byref, c_int32, c_uint64, c_void_p

import numpy as np
import pytest
from support.exports import (
    BAD_ARGUMENT,
    DEVICE_ERROR,
    LIBRARIES,
    OK,
    UNAVAILABLE,
    Exported,
    compile_export,
    mock_cuda_driver,
    run,
    scalars_of_each_type,
)
from support.native import device
from support.shipping import made_up_manifest, write_bundle

from kbuild.backends.cuda import archs
from kbuild.core.dtypes import DTYPES
from kbuild.core.hardware import Hardware
from kbuild.runtime.library import open_catalog

ARCHS = ("cuda:sm_80", "cuda:sm_90a", "cuda:compute_80")
MAIN = """
#include <pthread.h>
#include <stdio.h>
#include "k.h"
#define AT(address) ((void *)(address))
static void show(int status) {
  printf("%d %s%s %s\\n", status, k_last_error(), k_last_variant(), k_last_match());
}
void mock_create_context(void *place);
int cuCtxSetCurrent(void *context);
static void *twenty_calls(void *result) {
  for (int i = 0; i < 20; ++i) *(int *)result |= k_add_one_f32(k_cuda(NULL), AT(0x1000), AT(0x2000), 100);
  return NULL;
}
int main(void) { BODY }
"""


@pytest.fixture(scope="module")
def mock(tmp_path_factory):
    return mock_cuda_driver(tmp_path_factory.mktemp("driver"))


def program(mock, exported, body):
    """A function that runs the program on a mock GPU with the given settings, and gives its lines."""
    folder = exported.parent
    (folder / "main.c").write_text(MAIN.replace("BODY", body))
    run("cc", folder / "main.c", exported, mock / "libcuda.so.1", "-o", folder / "main", *LIBRARIES)
    return lambda **settings: on_mock(mock, folder / "main", **settings)


def on_mock(mock, *command, **settings):
    env = {f"MOCK_{name.upper()}": str(value) for name, value in settings.items()}
    return run(*command, LD_LIBRARY_PATH=str(mock), **env).splitlines()


@pytest.fixture(scope="module")
def several(built):
    return built("cuda:sm_90", kernels=["add_one", "scalars", "shifted_total"]).build_dir


@pytest.fixture(scope="module")
def exported(several, tmp_path_factory):
    return compile_export(several, tmp_path_factory.mktemp("c"))


def test_scratch_fills_and_launches_go_to_the_stream_in_order(mock, exported):
    lines = program(mock, exported, "show(k_shifted_total(k_cuda(AT(9)), AT(0x1000), AT(0x2000), 130));")()
    assert lines[:3] == ["load cubin context=1", "allocate 520", "fill 0x2000 7 x1 stream=9"]
    assert [line.split()[2:] for line in lines[3:5]] == [["3,1,1", "64,1,1", "stream=9"]] * 2
    assert lines[5] == "free"
    assert lines[6].startswith("0 shifted_total")


def test_each_type_of_scalar_reaches_the_driver_intact(mock, exported, several):
    values = [-128, 0.1, 255, -32768, 2**64 - 2, 65535, 0.1, 0.1, -(2**63) + 1, 0.1, -(2**31), 2**32 - 1]
    given = dict(zip("abcdefghijkl", values, strict=True)) | {"whole": 0x1000, "real": 0x2000}
    given |= {"h": DTYPES["f16"].convert(0.1), "j": DTYPES["bf16"].convert(0.1)}
    params = open_catalog(several).record("scalars").variants[0].plan.params
    packed = [
        DTYPES[one.dtype if one.kind == "scalar" else "u64"].to_bytes(given[one.name]) for one in params
    ]
    body = f"show(k_scalars(k_cuda(NULL), {', '.join(map(str, values))}, AT(0x1000), AT(0x2000)));"
    lines = program(mock, exported, body)(params="".join(str(len(one)) for one in packed))
    assert lines[1:3] == ["fill 0x1000 -5 x9 stream=0", "fill 0x1004 -1 x9 stream=0"]
    assert lines[3].split()[5:] == [f"{int.from_bytes(one, 'little'):x}" for one in packed]


def test_each_context_loads_once_even_at_a_destroyed_ones_address(mock, exported):
    body = """
      long long a, b; int failed[4] = {0}; pthread_t threads[4];
      for (int i = 0; i < 4; ++i) pthread_create(&threads[i], NULL, twenty_calls, &failed[i]);
      for (int i = 0; i < 4; ++i) pthread_join(threads[i], NULL);
      mock_create_context(&a); twenty_calls(failed);
      mock_create_context(&b); twenty_calls(failed);
      cuCtxSetCurrent(&a); twenty_calls(failed);
      mock_create_context(&a); twenty_calls(failed);
      return failed[0] | failed[1] | failed[2] | failed[3];
    """
    lines = program(mock, exported, body)()
    assert [line for line in lines if "load" in line] == [f"load cubin context={n}" for n in (1, 2, 3, 4)]
    assert sum("launch" in line for line in lines) == 160


def test_trouble_is_a_code_and_a_message(mock, exported):
    call = program(mock, exported, "show(k_add_one_f32(k_cuda(NULL), AT(0x1000), AT(0x20000), 9000));")
    assert call(init=100)[-1].startswith(f"{UNAVAILABLE} k_add_one_f32: the NVIDIA driver has no usable GPU")
    assert call(launch=1)[-1].startswith(
        f"{DEVICE_ERROR} k_add_one_f32: cuLaunchKernel failed with CUDA_ERROR_MOCK"
    )
    assert call(grid=2)[-1].startswith(f"{BAD_ARGUMENT} k_add_one_f32: with n=9000, the call needs")
    (line,) = call(capability=100)
    assert line.startswith(f"{UNAVAILABLE} ")
    assert "Mock-GPU-1 (ptx-sm100); it was built for cuda:sm_90" in line


SELECT = """
import sys, numpy, kbuild
try:
    selection = kbuild.load(sys.argv[1])["add_one"].select(numpy.zeros(5000, "f4"))
    print(0, selection.entrypoint_name, selection.match, selection.target)
except kbuild.Unavailable as error:
    print(2, *str(error).split())
"""


@pytest.fixture(scope="module")
def tuned(built, mock, tmp_path_factory):
    """A bundle for three archs that was tuned on two GPUs, and its C program."""
    folder, build_dir, rng = (
        tmp_path_factory.mktemp("tuned"),
        built(*ARCHS, kernels=["add_one"]).build_dir,
        random.Random(3),
    )
    record = open_catalog(build_dir).record("add_one")
    manifests = [
        made_up_manifest(
            record,
            Hardware.of("cuda", "ptx_sm80", name, 100),
            lambda _: {10: rng.random(), 9999: rng.random()},
            ARCHS[0],
        )
        for name in ("Mock GPU 1", "Mock GPU 2")
    ]
    bundle = write_bundle(folder / "k.kbundle", build_dir, "add_one", manifests)
    body = "show(k_add_one_f32(k_cuda(NULL), AT(0x10000), AT(0x20000), 5000));"
    return bundle, program(mock, compile_export(bundle, folder), body)


@pytest.mark.parametrize(
    ("gpu", "wanted"),
    [
        ({"capability": 80}, "exact cuda:sm_80"),
        ({"capability": 80, "model": 2, "sms": 50}, "fingerprint cuda:sm_80"),
        ({"capability": 86}, "untuned cuda:sm_80"),
        ({"capability": 87}, "untuned cuda:compute_80"),
        ({"capability": 90}, "untuned cuda:sm_90a"),
        ({"capability": 120}, "untuned cuda:compute_80"),
        ({"capability": 120, "ptx": 70}, None),
        ({"capability": 75}, None),
    ],
)
def test_c_and_python_choose_alike_and_never_another_arch(mock, tuned, gpu, wanted):
    bundle, call = tuned
    in_c, in_python = call(**gpu), on_mock(mock, sys.executable, "-c", SELECT, bundle, **gpu)
    (answer,) = (line for line in in_python if not line.startswith("load"))
    if wanted:
        assert answer.endswith(wanted)
        assert answer.startswith(in_c[-1])
        assert in_c[0].startswith("load ptx" if "compute" in wanted else "load cubin")
    else:
        for (line,) in (in_c, in_python):
            assert line.startswith(f"{UNAVAILABLE} ")
            assert all(text in line for text in (*ARCHS, f"ptx-sm{gpu['capability']}"))


@pytest.fixture(scope="module")
def on_gpu(built, tmp_path_factory):
    return Exported(built("cuda").build_dir, tmp_path_factory.mktemp("gpu"), "-O2")


@pytest.mark.gpu
def test_kernels_run_on_a_stream_and_in_a_graph(on_gpu):
    torch = pytest.importorskip("torch")
    x, y = torch.ones(1001, device="cuda"), torch.zeros(1000, device="cuda")
    counts, total = (torch.full((n,), 256, dtype=torch.int32, device="cuda") for n in (300, 1))
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        queue = on_gpu.queue("cuda", torch.cuda.current_stream().cuda_stream)
        assert on_gpu("axpy_f32", 2.0, x[1:], y, 1000, queue=queue) == OK, on_gpu.last("error")
        assert on_gpu("shifted_total", counts, total, 300, queue=queue) == OK, on_gpu.last("error")
    assert not y.any()
    graph.replay()
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(on_gpu, "axpy_f32", 1.0, x, y, 1000, queue=on_gpu.queue("cuda", 0)).result() == OK
    assert (set(y.tolist()), total.item()) == ({3}, 307)


@pytest.mark.gpu
def test_each_type_of_scalar_arrives_on_a_gpu(on_gpu, built):
    torch = pytest.importorskip("torch")
    values, typed = scalars_of_each_type(0.1)
    whole, real = torch.zeros(9, dtype=torch.int64).cuda(), torch.zeros(4, dtype=torch.float64).cuda()
    assert on_gpu("scalars", *typed, whole, real, queue=on_gpu.queue("cuda", 0)) == OK
    assert [whole.tolist(), real.tolist()] == [list(one) for one in built("cuda").load()["scalars"](*values)]


@pytest.mark.gpu
def test_contexts_may_come_and_go(on_gpu):
    api, result = device("cuda").api.library, np.zeros(4, np.int32)
    for start in range(3):
        context, address = c_void_p(), c_uint64()
        assert (
            api.cuCtxCreate_v2(byref(context), 0, 0) == api.cuMemAlloc_v2(byref(address), c_uint64(16)) == 0
        )
        try:
            assert on_gpu("ramp", c_int32(start), address, 4, queue=on_gpu.queue("cuda", 0)) == OK
            assert api.cuMemcpyDtoH_v2(c_void_p(result.ctypes.data), address, c_uint64(16)) == 0
        finally:
            api.cuCtxDestroy_v2(context)
        assert list(result) == list(range(start, start + 4))


def test_c_ranks_every_arch_for_every_chip_as_python_does(exported, tmp_path):
    chips = sorted([*archs.MULTIPROCESSORS, *archs.OTHER_CAPABILITIES])
    spelled = (
        f"{kind}_{chip}{end}" for kind in ("sm", "compute") for chip in chips for end in archs.SUFFIXES
    )
    names = list(filter(archs.parse, spelled))
    (tmp_path / "main.c").write_text(f"""#include "{exported.with_suffix(".c")}"
        int main(void) {{
          static kb_cuda_context context;
          const int chips[] = {{{", ".join(map(str, chips))}}};
          const char *const names[] = {{{", ".join(f'"{name}"' for name in names)}}};
          for (int i = 0; i < {len(chips) * len(names)}; ++i) {{
            context.capability = chips[i / {len(names)}];
            printf("%d\\n", kb_cuda_preference(&context.device, names[i % {len(names)}]));
          }}
        }}""")
    run("cc", tmp_path / "main.c", "-o", tmp_path / "main", *LIBRARIES)
    ranks = [None if line == "-1" else int(line) for line in run(tmp_path / "main").split()]
    assert ranks == [archs.rank(name, chip) for chip in chips for name in names]


def test_a_forked_child_is_refused_the_driver_that_its_parent_started(mock, exported):
    call = "show(k_add_one_f32(k_cuda(NULL), AT(0x1000), AT(0x2000), 100)); fflush(stdout);"
    body = f"int fork(void), wait(int *); {call} if (fork()) wait(NULL); {call}"
    before, child, after = (line for line in program(mock, exported, body)() if line[0].isdigit())
    assert before == after and before.startswith(f"{OK} ")
    assert child.startswith(f"{UNAVAILABLE} ") and "forked" in child
