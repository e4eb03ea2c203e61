"""What rows draw on: the peers, and inputs that are made once in a work folder."""

import csv
import shutil
import sys
import tarfile
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from tests.benchmarks.runner import Failure, Skip, call, cores, measure

# The set-up that torchreid is compared on.
APPEARANCE = (
    "appearance-small data.size=[128,64] data.tracklet_length=4 train.batch=[8,4] "
    "augment.flip=0.5 augment.crop=0.1 augment.erase=0.5"
)
# Runs a script with the start method that it was written for, which is also the quickest.
FORKING = (
    "import multiprocessing, runpy, sys; multiprocessing.set_start_method('fork'); "
    "runpy.run_path(sys.argv.pop(1), run_name='__main__')"
)


@dataclass(frozen=True)
class Bench:
    work: Path
    repeats: int | None
    seconds: float
    data: Path | None
    torchreid: Path | None
    opengait: Path | None
    peer_python: str

    def rounds(self, usual=3):
        return self.repeats or usual

    def real(self, name):
        if not self.data:
            raise Skip("it needs the real data: set GAITFUSE_TEST_DATA")
        return self.data / name

    def torchreid_side(self, function):
        """Calls a function of `torchreid_peer` in the peers' interpreter."""
        folder = _peer(self.torchreid, "TORCHREID", "torchreid/engine/video/triplet.py")
        options = {"launcher": [self.peer_python], "path": [folder], "cwd": self.work}
        return lambda *arguments: call(f"torchreid_peer.{function}", *arguments, **options)

    def opengait_script(self, script):
        path = _peer(self.opengait, "OPENGAIT", script) / script
        return partial(measure, self.peer_python, "-c", FORKING, path, cwd=self.work)

    def made(self, name, make):
        """The work folder's `name`, which `make` writes unless an earlier row or run did."""
        path, done = self.work / name, self.work / f".{name}.done"
        if not done.exists():
            print(f"Making {name}", file=sys.stderr)
            make(self.vacant(name))
            done.touch()
        return path

    def vacant(self, name):
        shutil.rmtree(self.work / name, ignore_errors=True)
        return self.work / name

    def unpacked(self, name):
        def unpack(_):
            with tarfile.open(self.real(f"{name}.tar.gz")) as archive:
                archive.extractall(self.work, filter="data")

        return self.made(name, unpack)

    def kth_source(self, copies=1, columns=("frames", "masks")):
        """KTH walkers' table, with each tracklet named `copies` times."""
        source = self.unpacked("kth-walkers")

        def write(folder):
            folder.mkdir()
            with (source / "tracklets.csv").open() as table:
                rows = list(csv.DictReader(table))
            lines = [",".join(["person", "camera", "split", *columns])]
            for copy in range(copies):
                (folder / str(copy)).symlink_to(source)
                for row in rows:
                    paths = [f"{copy}/{row[column]}" for column in columns]
                    lines.append(",".join([row["person"], row["camera"], row["split"], *paths]))
            (folder / "tracklets.csv").write_text("\n".join(lines))

        return self.made(f"kth-{copies}-{'-'.join(columns)}", write)

    def kth(self, copies=1):
        source = self.kth_source(copies)
        return self.made(f"kth-{copies}", lambda path: call("bench.write_dataset", source, path))


def loader_settings():
    """None, one, or one for each core: more only contend."""
    return [f"workers={count}" for count in sorted({0, 1, cores()})]


def write_dataset(source, target):
    from tests import support

    support.write_dataset(Path(source), Path(target))


def _peer(folder, variable, proof):
    if not folder:
        raise Skip(f"it needs a peer: set {variable} to its folder")
    if not (folder / proof).is_file():
        raise Failure(f"{variable}={folder} has no {proof}.")
    return folder
