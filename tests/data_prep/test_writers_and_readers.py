"""Two writers, a writer beside a reader, and folders that are not ours."""

import json
import os
import pickle
import shutil
import signal
import subprocess
import sys
from datetime import timedelta
from functools import partial

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from data_prep import generations, locks
from data_prep import s3 as s3_module
from data_prep.dataset import Dataset
from data_prep.errors import InputError, LeaseLost
from data_prep.storage import copy_file, files_under, locate, remove_file, text_of, write_whole
from tests.data_prep.test_resume_and_append import all_frames, files
from tests.support import ROOT, shard_file, write_dataset
from tests.trees import write

STOPPING_ITSELF = """
import os, signal, sys
from data_prep import locks
from data_prep.draft import Draft
from data_prep.layouts import read_source
from data_prep.shards import write_shards
from data_prep.storage import locate

source, target, moment = sys.argv[1:]
def pause(now):
    if now == moment:
        os.kill(os.getpid(), signal.SIGSTOP)
found, draft = read_source(locate(source)), Draft(locate(target))
with draft.opened():
    for task in draft.plan(found, None):
        pause("before a shard")
        write_shards(task, draft.folder)
    pause("before the index")
    draft.seal(found)
"""


@pytest.fixture(params=["disk", "S3"])
def place(request, tmp_path):
    if request.param == "disk":
        return tmp_path / "datasets"
    return locate(f"{request.getfixturevalue('s3')}/{tmp_path.parent.name}-{tmp_path.name}")


@pytest.fixture
def short_leases(monkeypatch):
    monkeypatch.setattr(locks, "HEARTBEAT_S", 60)  # so that a holder looks dead
    monkeypatch.setattr(locks, "DEAD_AFTER_S", 1)


def contents(folder):
    return {name: (folder / name).read_bytes() for name in files_under(folder)}


@pytest.mark.parametrize("moment", ["before a shard", "before the index"])
def test_a_suspended_prepare_cannot_undo_the_next(moment, s3, footage, prepare, short_leases):
    target = locate(f"{s3}/suspended {moment}")
    command = [sys.executable, "-c", STOPPING_ITSELF, footage("a", "001"), str(target), moment]
    with subprocess.Popen(command, cwd=ROOT, stderr=subprocess.PIPE, text=True) as first:
        try:
            os.waitpid(first.pid, os.WUNTRACED)
            prepare(footage("b", "002"), target)
            before = contents(target)
        finally:
            first.send_signal(signal.SIGCONT)
        assert "Another command took over" in first.communicate(timeout=60)[1]
    assert (contents(target), Dataset(target).manifest.people) == (before, ["002"])


def test_no_kind_of_write_passes_a_lost_lease(s3, short_leases, tmp_path):
    folder, large = locate(f"{s3}/fenced"), write(tmp_path / "large", bytes(101 * 2**20))
    with locks.locked(folder, "") as first:
        copy_file(large, first / "large")  # in parts
        remove_file(first / "large")
        first = pickle.loads(pickle.dumps(first))  # as a worker gets it
        with locks.locked(folder, "") as second:
            write_whole(second / "file", "the second's")
            for attempt in (
                lambda: write_whole(first / "file", "the first's"),
                lambda: write_whole(first / "new", ""),
                lambda: copy_file(large, first / "file"),
                lambda: remove_file(first / "file"),
                locks.check_leases,
            ):
                with pytest.raises(LeaseLost):
                    attempt()
    assert contents(folder) == {"file": b"the second's"}


@pytest.mark.parametrize("action", [lambda path: write_whole(path, "late"), remove_file])
def test_a_takeover_between_the_check_and_the_write(action, s3, short_leases, monkeypatch):
    folder, usual = locate(f"{s3}/raced"), s3_module._unchanged_since

    def after_a_takeover(tag):
        monkeypatch.setattr(s3_module, "_unchanged_since", usual)
        script = (
            "import sys, fsspec; fsspec.filesystem('s3').pipe(dict.fromkeys(sys.argv[1:], b'x'))"
        )
        subprocess.check_call([sys.executable, "-c", script, f"{folder}/.lock", f"{folder}/file"])
        return usual(tag)

    with locks.locked(folder, "") as held:
        write_whole(held / "file", "early")
        monkeypatch.setattr(s3_module, "_unchanged_since", after_a_takeover)
        with pytest.raises(LeaseLost):
            action(held / "file")
    assert text_of(folder / "file") == "x"


@pytest.mark.parametrize("same_names", [False, True])
def test_a_reader_notices_another_datasets_shard(same_names, footage, tmp_path, prepare):
    prepare(footage("a", "001"), tmp_path / "ours")
    for kind in footage("b", "002").iterdir():
        (kind / "002").rename(kind / ("001" if same_names else "002"))
    prepare(tmp_path / "b", tmp_path / "other")
    shutil.copy(shard_file(tmp_path / "other"), shard_file(tmp_path / "ours"))
    for read in (all_frames, lambda folder: Dataset(folder).check_shards()):
        with pytest.raises(InputError, match="other footage than the index says"):
            read(tmp_path / "ours")


def test_a_row_out_of_place_is_noticed_without_a_receipt(tmp_path):
    shutil.copytree(ROOT / "tests/stored/version-1/dataset", tmp_path / "data")
    rows = pq.read_table(path := shard_file(tmp_path / "data"))
    pq.write_table(rows.take([1, 0, *range(2, len(rows))]), path, row_group_size=1)
    with pytest.raises(InputError, match="other footage than the index says"):
        Dataset(tmp_path / "data").footage(0).take({"frames": [0]})


@pytest.mark.parametrize("option", ["overwrite", "append"])
@pytest.mark.parametrize("manifest", [{"name": "theirs"}, {"format_version": 1}, [1], "{"])
def test_another_programs_folder_is_left_alone(manifest, option, footage, tmp_path, prepare):
    write(tmp_path / "theirs/manifest.json", manifest if manifest == "{" else json.dumps(manifest))
    for name in ("index.parquet", "shards/00000.parquet"):
        pq.write_table(pa.table({"shard": [0]}), write(tmp_path / "theirs" / name))
    before = contents(tmp_path / "theirs")
    with pytest.raises(InputError, match="is not a dataset"):
        prepare(footage("s", "001"), tmp_path / "theirs", **{option: True})
    assert contents(tmp_path / "theirs") == before


def test_overwriting_keeps_what_was_put_beside_a_dataset(footage, tmp_path, prepare):
    prepare(source := footage("s", "001"), target := tmp_path / "data")
    added = [
        "index.parquet",
        "shards/00007.parquet",
        "shards/.mine.partial/a",
        ".x.0123abcd.partial/a",
    ]
    for name in added:
        pq.write_table(pa.table({"shard": [0]}), write(target / name))
    write(target / "manifest.json", "damaged")
    prepare(source, target, overwrite=True)
    assert set(files_under(target)) - set(added) == {
        "manifest.json",
        Dataset(target).manifest.index,
        f"shards/{Dataset(target).entry(0)['shard']}",
    }
    assert set(added) < set(files_under(target))


@pytest.mark.parametrize("name", ["cam[1]", "cam?", "cam*", "cam1#x", "cam%31"])
def test_a_name_is_no_pattern(name, place, footage, prepare):
    prepare(footage("a", "001"), place / "cam1")
    before, source = contents(place / "cam1"), footage("b", "002")
    for _ in range(2):
        prepare(source, f"{place}/{name}", overwrite=True)
    assert contents(place / "cam1") == before
    assert (len(all_frames(f"{place}/{name}")), len(files_under(place))) == (6, 6)


@pytest.mark.parametrize("option", ["overwrite", "append"])
def test_a_reader_keeps_its_dataset_and_then_clears_it_away(option, place, footage, prepare):
    prepare(footage("a", "001"), target := place / "data")
    before, reader = all_frames(target), Dataset(target)
    with reader.in_use():
        prepare(footage("b", "002"), target, **{option: True})
        prepare(footage("c", "003"), target, overwrite=True)
        with reader.in_use():
            pass
        worker = pickle.loads(pickle.dumps(reader))
        assert [worker.footage(i).take({"frames": range(8)}) for i in range(6)] == before
        assert Dataset(target).manifest.people == ["003"]
    assert len(files_under(target)) == 3
    with pytest.raises(InputError, match="was replaced"), reader.in_use():
        pass


def test_an_append_just_before_a_reader_starts_does_not_stop_it(place, footage, prepare):
    prepare(footage("a", "001"), target := place / "data")
    reader = Dataset(target)
    prepare(footage("b", "002"), target, append=True)
    with reader.in_use():
        prepare(footage("c", "003"), target, overwrite=True)
        reader.check_shards()


def test_a_dead_reader_on_s3_holds_nothing_for_ever(s3, footage, prepare, monkeypatch):
    prepare(source := footage("a", "001"), target := locate(f"{s3}/dead reader"))
    write_whole(target / f".reading-0123abcd-{Dataset(target).manifest.index}", "")
    prepare(source, target, overwrite=True)
    assert len(files_under(target)) == 6
    monkeypatch.setattr(generations, "READER_IS_DEAD_AFTER", timedelta(0))
    prepare(source, target, append=True)
    assert len(files_under(target)) == 3


def test_a_kill_at_any_step_of_an_overwrite_leaves_one_whole_dataset(footage, tmp_path, prepare):
    """The folder is copied as it stands before each change to it."""
    prepare(footage("a", "001"), target := tmp_path / "data")
    new = footage("b", "002")
    wholes, copies = [all_frames(target), all_frames(write_dataset(new, tmp_path / "b2").path)], []

    def copy_first(change, *arguments, **options):
        copies.append(shutil.copytree(target, tmp_path / f"copy{len(copies)}"))
        return change(*arguments, **options)

    with pytest.MonkeyPatch.context() as patch:
        for name in ("replace", "unlink"):
            patch.setattr(os, name, partial(copy_first, getattr(os, name)))
        prepare(new, target, overwrite=True)
    states = [wholes.index(all_frames(copy)) for copy in copies]
    assert (states == sorted(states), set(states)) == (True, {0, 1})
    for copy in copies:
        prepare(new, copy, overwrite=True)
        assert (all_frames(copy), len(files(copy))) == (wholes[1], 4)
