"""Every command as a user types it. `gaitset-small` takes few steps, so start-up shows."""

from functools import partial
from statistics import median

from data_prep.images import encode_frame, encode_mask
from data_prep.walkers import write_walkers
from tests.benchmarks.runner import GAITFUSE, Result, gaitfuse, measure
from tests.benchmarks.scoring import mars_table
from tests.trees import walk, write

MOST_SECONDS = 0.5
MANY, MOST_GB = 200_000, 0.5
QUICK = {  # with the status that each ends in
    "--help": 0,
    "train --help": 0,
    "train mie --workers 0": 2,
    "train absent --data absent": 2,
    "train mie --data absent": 2,
    "export absent --out absent": 2,
    "score absent.parquet": 2,
}
RAY_DAEMONS = {"gcs_server", "raylet"}
SHORT = "train.steps=10", "train.checkpoint_every=10"
STUDY = "recipe: gaitset-small\nvary: {optimizer.lr: {range: [1.0e-4, 1.0e-2], log: true}}"


def help_and_errors(bench):
    for line, status in QUICK.items():
        command = partial(measure, GAITFUSE, *line.split(), cwd=bench.work, status=status)
        runs = [command() for _ in range(bench.rounds(5))]
        seconds = median(run.seconds for run in runs)
        result = Result(f"gaitfuse {line}", "s", seconds, max(run.GB for run in runs))
        yield result.requiring(f"under {MOST_SECONDS} s", seconds < MOST_SECONDS)


def tiny(bench):
    source = bench.made("walkers", partial(write_walkers, train_people=12, test_people=4, walks=1))
    return _session(bench, "tiny", source)


def large(bench):
    """KTH walkers ten times over: 3,880 tracklets, and 123,410 frames with masks."""
    yield from _session(bench, "large", bench.kth_source(10))
    yield _result(
        "score, MARS", gaitfuse("score", mars_table(bench, 2048) / "table.parquet", cwd=".")
    )


def many_tracklets(bench):
    """200,000 tracklets of one frame and its mask."""
    source = bench.made("many", _write_many)
    for command in (("prepare", source, bench.vacant("data")), ("inspect", "data")):
        run = gaitfuse(*command, cwd=bench.work)
        result = _result(f"{command[0]}, {MANY:,} tracklets", run)
        is_inspect = command[0] == "inspect"
        yield result.requiring(f"under {MOST_GB} GB", run.GB < MOST_GB) if is_inspect else result


def _write_many(folder):
    """Bytes after an image's end make each file another one."""
    ((frame, mask),) = walk(0, 90, 1)
    files = {"frames": encode_frame(frame[::4, ::4]), "masks": encode_mask(mask[::4, ::4])}
    for number in range(MANY):
        for kind, image in files.items():
            place = f"{kind}/{number // 20:05d}/cam{number % 4}/walk{number % 20}/1.png"
            write(folder / place, image + str(number).encode())


def demo(bench):
    yield _result("demo", gaitfuse("demo", "--storage", bench.vacant("runs"), cwd=bench.work))


def _session(bench, size, source):
    (folder := bench.vacant("session")).mkdir()
    (folder / "study.yaml").write_text(STUDY)
    header, first = (source / "tracklets.csv").read_text().splitlines()[:2]
    query = dict(zip(header.split(","), first.split(","), strict=True))
    frames, masks, model = source / query["frames"], source / query["masks"], "models:/reid/1"
    for command in (
        ("prepare", source, "data"),
        ("inspect", "data"),
        ("train", "gaitset-small", "--data", "data", "--name", "run", *SHORT),
        ("register", "run", "reid"),
        ("promote", "reid", 1),
        ("evaluate", model, "--data", "data"),
        ("embed", model, "--data", "data", "--out", "table.parquet"),
        ("score", "table.parquet"),
        ("search", model, "--gallery", "table.parquet", frames, "--masks", masks),
        ("export", model, "--out", "exported"),
        ("tune", "study.yaml", "--data", "data", "--trials", 2, *SHORT),
    ):
        yield _result(f"{command[0]}, {size}", gaitfuse(*command, cwd=folder))


def _result(name, run):
    result = Result(f"gaitfuse {name}", "s", run.seconds, run.GB)
    if name.startswith(("inspect", "score", "search")):
        return result.requiring("no Ray", RAY_DAEMONS.isdisjoint(run.processes))
    return result
