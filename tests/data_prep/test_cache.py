import multiprocessing
import os
import random

import pytest

from data_prep import cache
from data_prep.cache import ShardCache
from data_prep.errors import InputError
from tests.trees import write


@pytest.fixture(autouse=True)
def _any_disk_will_do(monkeypatch):
    monkeypatch.setattr(cache, "LEFT_FREE", 0)


def sources(folder, count, size=100_000):
    contents = (random.Random(number).randbytes(size) for number in range(count))
    return [write(folder / f"{number}.parquet", each) for number, each in enumerate(contents)]


def held(store):
    return {path.name: path.read_bytes() for path in store.folder.glob("[!.]*")}


def fill(store, paths, seed):
    for path in random.Random(seed).sample(paths, len(paths)):
        store.add(path.name, path)
        if copy := store.find(path.name):
            assert copy.read_bytes() == path.read_bytes()


def test_workers_that_fill_it_at_once_keep_to_the_limit(tmp_path):
    store, paths = ShardCache(tmp_path / "cache", 2_050_000), sources(tmp_path, 40)
    with multiprocessing.get_context("fork").Pool(4) as pool:
        pool.starmap(fill, [(store, paths, seed) for seed in range(4)])
    assert len(held(store)) == 20
    assert all((tmp_path / name).read_bytes() == copy for name, copy in held(store).items())
    assert store.folder.stat().st_mode & 0o077 == 0


def test_only_idle_copies_make_room_and_the_oldest_go_first(tmp_path):
    store, paths = ShardCache(tmp_path / "cache", 300_000), sources(tmp_path, 4)
    for path in paths:
        store.add(path.name, path)
    assert sorted(held(store)) == ["0.parquet", "1.parquet", "2.parquet"]
    for name, last_read in [("0.parquet", 1), ("1.parquet", 3), ("2.parquet", 2)]:
        os.utime(store.folder / name, (last_read, last_read))
    store.find("0.parquet")
    store.add("3.parquet", paths[3])
    assert sorted(held(store)) == ["0.parquet", "1.parquet", "3.parquet"]


def test_a_killed_workers_copy_is_made_again(tmp_path):
    store, (path,) = ShardCache(tmp_path / "cache", 150_000), sources(tmp_path, 1)
    write(store.folder / f"{path.name}.partial", bytes(100_000))
    store.add(path.name, path)
    assert held(store) == {path.name: path.read_bytes()}


def test_it_leaves_room_on_the_disk(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "LEFT_FREE", 1e18)
    store, (path,) = ShardCache(tmp_path / "cache", 1e9), sources(tmp_path, 1)
    store.add(path.name, path)
    assert held(store) == {}


def test_a_limit_that_is_no_number(monkeypatch):
    monkeypatch.setenv("GAITFUSE_CACHE_GB", "lots")
    with pytest.raises(InputError, match="GAITFUSE_CACHE_GB is 'lots'"):
        ShardCache.of_this_node()
