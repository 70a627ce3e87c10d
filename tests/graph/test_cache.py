"""The content cache."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.graphs import FACTORS, VARIANTS, tree

from kbuild.core import files
from kbuild.graph.cache import Built, Cache


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("KBUILD_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("KBUILD_CACHE_LIMIT", "100K")
    return Cache()


def store(cache, number):
    binary, key = bytes([number]) * 10_000, files.digest(str(number))
    cache.store(binary, {key: Built(files.digest(binary), ".so", ())})
    return key


def fetch(cache, key):
    built = cache.lookup(key)
    return built and cache.binary(built.binary_sha256)


def test_a_second_build_folder_compiles_nothing_even_by_a_relative_path(unbuilt):
    unbuilt.env["KBUILD_CACHE_DIR"] = "cache"
    assert unbuilt.compiled() == 0
    assert unbuilt.factors() == FACTORS


@pytest.mark.parametrize("lost", [None, "batches", "binaries"])
def test_the_probes_come_whole_from_the_cache_or_else_are_built_alike(unbuilt, original, lost):
    kept = list(unbuilt.cache.glob("*/batches/*/*"))
    assert kept
    for path in unbuilt.cache.glob(f"*/{lost}/*/*"):
        path.write_bytes(path.read_bytes()[:-9])
    before = [path.stat().st_ino for path in kept]
    unbuilt.compiled()
    assert tree(unbuilt.build_dir, "internal/src", "internal/bin", "results/internal") == tree(
        original.build_dir, "internal/src", "internal/bin", "results/internal"
    )
    assert ([path.stat().st_ino for path in kept] == before) == (lost is None)


def test_the_cache_is_shown_and_cleared_and_a_build_does_not_need_it(built):
    assert built.json("cache")["variants"] >= VARIANTS
    assert built.json("cache", "clear")["size_bytes"] == 0
    built.edit("inline.yaml", "name:", "# A comment.\nname:")
    assert built.compiled() == 0


def test_damaged_entries_are_rebuilt(unbuilt, original):
    for number, record in enumerate(original.info()):
        sha256 = files.file_digest(original.build_dir / record["binary"])
        records = [path for path in unbuilt.cache.glob("*/variants/*/*") if sha256 in path.read_text()]
        for path in records if number % 2 else unbuilt.cache.rglob(sha256):
            path.write_bytes(path.read_bytes()[:-20] + b"0" * 20 * (number % 3))
    assert unbuilt.compiled() == VARIANTS
    assert unbuilt.factors() == FACTORS


def test_damaged_files_in_the_build_folder_are_made_again(built, original):
    parts = ("src", "bin", "jobs", "results", "python", "index.json")
    assert built.compiled() == 0
    for pattern in ("bin/*/*", "jobs/cpu*/native*", "results/cpu*/flagged*", "python/*/*", "index.json"):
        next(built.build_dir.glob(pattern)).write_text("{")
    next(built.build_dir.glob("src/*/templated*")).unlink()
    (built.build_dir / ".ninja_deps").write_text("damaged")
    assert built.compiled() == 0
    assert tree(built.build_dir, *parts) == tree(original.build_dir, *parts)


def test_a_cache_that_cannot_be_written_fails_no_build(built):
    shutil.rmtree(built.cache)
    built.cache.write_text("a file where the folder should be")
    built.edit("factor.j2", "4", "6")
    assert built.compiled() == 1


def test_a_build_holds_the_cache_to_its_limit_and_refuses_a_bad_one(built):
    built.env["KBUILD_CACHE_LIMIT"] = "40K"
    assert built.json("cache")["size_bytes"] > 40 << 10
    built.compiled()
    assert built.json("cache")["size_bytes"] <= 40 << 10
    built.env["KBUILD_CACHE_LIMIT"] = "plenty"
    assert "KBUILD_CACHE_LIMIT" in built.build(status=2)["errors"][0]


def test_the_least_recently_used_entries_go_first(cache):
    keys = []
    for number in range(12):
        keys.append(store(cache, number))
        for path in cache.path.glob("*/*/*"):
            os.utime(path, (path.stat().st_mtime - 10,) * 2)
    assert fetch(cache, keys[0])
    cache.trim()
    assert [bool(fetch(cache, key)) for key in (keys[0], keys[1], keys[-1])] == [True, False, True]


def test_readers_see_whole_entries_or_none_while_others_store_trim_and_clear(cache):
    def churn(worker):
        hits = 0
        for turn in range(60):
            number = (worker + turn) % 20
            found = fetch(cache, store(cache, number))
            assert found in (None, bytes([number]) * 10_000)
            hits += found is not None
            cache.clear() if turn % 25 == worker else cache.trim()
        return hits

    with ThreadPoolExecutor(6) as pool:
        assert sum(pool.map(churn, range(6))) > 0
