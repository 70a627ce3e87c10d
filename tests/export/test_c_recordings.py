"""A C program with no framework: arrays on the queue's device, and recorded calls."""

import pytest
from support.exports import BAD_ARGUMENT, LIBRARIES, STRICT, compile_export, run
from support.projects import Project

import kbuild

MAIN = """
#include <stdio.h>
#include "k.h"
#define TRY(call) if (call) return puts(k_last_error()), 1
static void show(int status) { printf("%d %s\\n", status, k_last_error()); }
int main(void) {
  const k_queue queue = QUEUE;
  void *x, *y, *counts, *sum;
  k_recording *step, *broken;
  int numbers[300], total, i;
  float reals[300];
  for (i = 0; i < 300; ++i) numbers[i] = i << 8, reals[i] = (float)i;
#define ARRAY(name, host) \\
  TRY(k_array_new(queue, sizeof host, &name) || k_array_write(queue, name, &host, sizeof host))
  ARRAY(x, reals); ARRAY(y, reals); ARRAY(counts, numbers); ARRAY(sum, numbers[0]);
  TRY(k_record_begin(queue) || k_axpy_f32(queue, 2, x, y, 300) || k_shifted_total(queue, counts, sum, 300));
  TRY(k_record_end(&step));
  for (i = 0; i < 3; ++i) {
    TRY(k_array_read(queue, y, reals, sizeof reals) || k_array_read(queue, sum, &total, sizeof total));
    printf("%g %d\\n", reals[299], total);
    TRY(k_record_replay(step));
  }
  TRY(k_record_begin(queue));
  show(k_array_read(queue, y, reals, sizeof reals));
  show(k_record_end(&broken));
  show(k_record_replay(broken));
  k_record_free(step);
  TRY(k_array_free(queue, x) || k_array_free(queue, y));
  TRY(k_array_free(queue, counts) || k_array_free(queue, sum));
  return 0;
}
"""


@pytest.mark.parametrize(
    ("backend", "queue"), [("cpu", "k_cpu()"), pytest.param("cuda", "k_cuda(NULL)", marks=pytest.mark.gpu)]
)
def test_calls_are_recorded_and_replayed(built, tmp_path, backend, queue):
    flags = ["-fsanitize=address,undefined"] * (backend == "cpu")
    exported = compile_export(built(backend, kernels=["axpy", "shifted_total"]).build_dir, tmp_path, *flags)
    (main := tmp_path / "main.c").write_text(MAIN)
    run("cc", *STRICT, *flags, f"-DQUEUE={queue}", main, exported, "-o", tmp_path / "main", *LIBRARIES)
    assert run(tmp_path / "main").splitlines() == [
        "299 0",
        *(f"{299 * times} {7 + sum(range(300))}" for times in (3, 5)),
        f"{BAD_ARGUMENT} k_array_read: this thread is recording, so its calls have not run",
        f"{BAD_ARGUMENT} k_record_end: a call failed, so the recording is not whole",
        f"{BAD_ARGUMENT} k_record_replay: the recording is NULL",
    ]


def test_a_kernel_keeps_a_name_that_the_header_would_take(tmp_path):
    project = Project(tmp_path)
    project.write("k.yaml", 'name: array_read\nargs: {y: "out f32[n]"}\nelementwise: y = 1;\nviews: false')
    project.build(targets=["cpu"], probe=False)
    assert kbuild.export(project.build_dir, "c", tmp_path, name="k").functions == ("k_array_read",)
    assert "k_array_read_(k_queue queue, const void *array" in (tmp_path / "k.h").read_text()
