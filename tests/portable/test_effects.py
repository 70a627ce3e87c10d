"""Effects beyond plain stores, on every backend: old values of atomics, compare-and-swap and `printf`."""

import ctypes

import numpy as np
import pytest
from support import emulation, native
from support.declared import kernel
from support.portable import RUNNING, emit

from kbuild.core.dtypes import DTYPES
from kbuild.core.errors import Unsupported

N = 96
TICKETS = [
    "@atomic mine = count[0]++;",
    "@atomic const T left = (count[1] += 1); mine = left - 1;",
    "@atomic { mine = count[2]; count[2] = count[2] + 1; }",
    "@atomic { ++count[3]; mine = count[3]; } mine -= 1;",
    "mine = atomicAdd(&count[4], 1);",
    "mine = atomic_inc(i % 2 ? count + 5 : &count[5]);",
    "mine = atomicExch(count + 6, i + 1);",
    "T was = count[7]; do { mine = was; was = atomicCAS(&count[7], was, was + 1); } while (was != mine);",
    "mine = occaAtomicAdd(count + 8, 1);",
]
TAKING = "".join(f"{{ T mine; {text} y[{row} * n + i] = mine; }}\n" for row, text in enumerate(TICKETS))


@pytest.mark.parametrize("backend", RUNNING)
@pytest.mark.parametrize("dtype", ["i32", "f32", "u8"])
@kernel(
    f"""@kernel void k(const int n, T *count, T *y) {{
      for (int i = 0; i < n; ++i; @tile(32, @outer, @inner)) {{ {TAKING} }}
    }}""",
    "n: i32; count: inout T[9]; y: out T[9 * n]",
    dtype="$dtype",
)
def test_each_iteration_gets_an_old_value_of_its_own(compiled, dtype):
    type = DTYPES[dtype].numpy_name
    result = compiled.run(n=N, count=np.zeros(9, type), y=np.zeros((9, N), type))
    for text, last, olds in zip(TICKETS, result["count"], result["y"], strict=True):
        assert sorted([*olds, last]) == list(range(N + 1)), text


@pytest.mark.parametrize("backend", RUNNING)
@kernel(
    """@kernel void k(const int n, const int *x, int *count, int *kept, int *rows, uint *laps, float *nan) {
      for (int g = 0; g < n / 32; ++g; @outer) {
        @shared int stage[32];
        int found = 0;
        for (int t = 0; t < 32; ++t; @inner)
          if (x[g * 32 + t] % 3 == 0) @atomic stage[found++] = x[g * 32 + t];
        const int start = atomicAdd(count, found);
        for (int t = 0; t < 32; ++t; @inner)
          if (t < found) kept[start + t] = kept[start + t] / 2 + stage[t];
        for (int r = 0; r < 4; ++r; @inner) {
          const int row = atomicAdd(count + 1, 1);
          for (int t = 0; t < 8; ++t; @inner) {
            rows[row * 8 + t] = g * 32 + r * 8 + t;
            atomicInc(laps, 9);
            atomicDec(laps + 1, 6);
            if (atomicCAS(nan, nan[1], 1) != 1) atomicAdd(count + 2, 1);
          }
        }
      }
    }""",
    "n: i32; x: in i32[n]; count: inout i32[3]; kept: inout i32[n]; rows: out i32[n]; laps: inout u32[2]; "
    "nan: inout f32[2]",
)
def test_all_the_threads_of_a_group_or_a_row_share_its_one_old_value(compiled):
    x, zeros = np.random.default_rng(1).integers(1, 1000, N, np.int32), np.zeros(N, np.int32)
    arrays = {"count": zeros[:3], "kept": zeros, "rows": zeros, "laps": np.zeros(2, np.uint32)}
    result = compiled.run(n=N, x=x, nan=np.full(2, np.nan, np.float32), **arrays)
    wanted = x[x % 3 == 0]
    assert list(result["count"]) == [wanted.size, N // 8, 1]
    assert sorted(result["kept"][: wanted.size]) == sorted(wanted)
    assert sorted(result["rows"].reshape(-1, 8).tolist()) == np.arange(N).reshape(-1, 8).tolist()
    assert list(result["laps"]) == [N % 10, -N % 7]


@pytest.mark.parametrize("backend", RUNNING)
@kernel(
    """struct View { const int *at; int step; };
    View staged(int *stage, const int *x, int t) { stage[t] = x[t]; return {stage + 31, -1}; }
    @kernel void k(const int n, const int *x, int *y) {
      for (int g = 0; g < n; g += 32; @outer) {
        @shared int stage[32];
        View view;
        for (int t = 0; t < 32; ++t; @inner) view = staged(stage, x + g, t);
        for (int t = 0; t < 32; ++t; @inner) y[g + t] = view.at[t * view.step];
      }
    }""",
    "n: i32; x: in i32[n]; y: out i32[n]",
)
def test_all_iterations_may_set_a_struct_to_one_value(compiled):
    x = np.arange(N, dtype=np.int32)
    np.testing.assert_array_equal(compiled.run(n=N, x=x, y=0 * x)["y"], x.reshape(-1, 32)[:, ::-1].ravel())


SILENT = ("wgpu", "metal")
PRINTING = r"""
int loud(int v) { printf("%s %03d%%\\ \"??/\" %c\n", "50% of", v, 'a' + v); return v; }
@kernel void k(const int n) {
  printf("host %d, %hhu, a format that is long enough, with its commas, to be wrapped if it were code\n",
         n, -1);
  for (int g = 0; g < n; ++g; @outer) {
    printf("group %d %x\n", g + (1L << 40), 255u);
    for (int t = 0; t < 8; ++t; @inner)
      if (t == g) printf("%*.2f %lg\n", 6, loud(t) + 0.25f, (half)1.5f);
  }
}"""


@pytest.mark.parametrize("backend", [one for one in RUNNING if one.values[0] not in SILENT])
@kernel(PRINTING, "n: i32")
def test_each_call_prints_once_and_as_in_c(compiled, backend, capfd, monkeypatch):
    if backend == "sycl":  # its process writes to the output that it was started with
        device = native.device.__wrapped__(backend)
        monkeypatch.setattr(native, "device", lambda _: device)
    compiled.run(n=2)
    if backend not in emulation.LANGUAGES:
        native.device(backend).synchronize()
    ctypes.CDLL(None).fflush(None)
    wanted = ["host 2, 255, a format that is long enough, with its commas, to be wrapped if it were code"]
    for g in range(2):
        wanted += [f"group {2**40 + g} ff", f'50% of 00{g}%\\ "??/" {"ab"[g]}', f"  {g}.25 1.5"]
    assert sorted(capfd.readouterr().out.splitlines()) == sorted(wanted)


@pytest.mark.parametrize("backend", SILENT)
def test_a_backend_without_it_says_where_and_what_to_do(backend):
    with pytest.raises(Unsupported, match=r"(?s)k.okl:4:3: .* no printf.*#ifdef __KBUILD_PRINTF__"):
        emit(backend, PRINTING, "n: i32")
    guarded = f"#ifndef __KBUILD_PRINTF__\n#define printf(...)\n#endif\n{PRINTING}"
    assert "printf" not in emit(backend, guarded, "n: i32").text
