import threading

import pytest

from kbuild.core.hardware import DeviceInfo, Hardware
from kbuild.fleet import turns

# How long a job that must wait is given to show that it does not.
WATCH_SECONDS = 0.2
PATIENCE_SECONDS = 60


def timing(backend, slot, kind="gpu", index=0):
    return lambda: turns.timing(DeviceInfo(Hardware.of(backend, "x", "x", 1), index, kind, "", "", slot=slot))


@pytest.mark.parametrize(
    ("first", "second", "side_by_side"),
    [
        pytest.param(turns.compiling, turns.compiling, True, id="two compiles"),
        pytest.param(timing("cuda", "a"), timing("cuda", "b"), True, id="two cards with one index"),
        pytest.param(timing("cuda", "a"), timing("cuda", "a", index=1), False, id="one card with two"),
        pytest.param(timing("cuda", "a"), timing("wgpu", ""), False, id="two backends"),
        pytest.param(timing("cpu", "", "cpu"), timing("wgpu", "", "cpu"), False, id="one processor"),
        pytest.param(timing("cuda", "a"), turns.compiling, False, id="a compile after a timing"),
        pytest.param(turns.compiling, timing("cuda", "a"), False, id="a timing after a compile"),
    ],
)
def test_jobs_run_side_by_side_only_where_no_timing_suffers(
    first, second, side_by_side, tmp_path, monkeypatch
):
    monkeypatch.setenv(turns.LOCKS_VARIABLE, str(tmp_path / "locks"))
    monkeypatch.setenv("KBUILD_CACHE_DIR", str(tmp_path / "first"))
    has_started = threading.Event()

    def run_second():
        with second():
            has_started.set()

    with first():
        monkeypatch.setenv("KBUILD_CACHE_DIR", str(tmp_path / "second"))
        threading.Thread(target=run_second, daemon=True).start()
        assert has_started.wait(PATIENCE_SECONDS if side_by_side else WATCH_SECONDS) == side_by_side
    assert has_started.wait(PATIENCE_SECONDS)
