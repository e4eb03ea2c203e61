"""`prepare` on KTH walkers: its memory at ten times the size, and the segmenter against its masks.

python -m tests.benchmarks.preparing KTH_SOURCE [--segment]
"""

import argparse
import csv
import tempfile
from pathlib import Path

import numpy as np

from data_prep.dataset import Dataset
from tests.benchmarks.end_to_end import measured
from tests.support import mask_overlaps


def prepared(folder, source, name, copies, columns):
    """From a table that names each of the source's tracklets `copies` times."""
    with (source / "tracklets.csv").open() as table:
        rows = list(csv.DictReader(table))
    lines = [",".join(["person", "camera", "split", *columns])]
    for copy in range(copies):
        (folder / f"{name}-{copy}").symlink_to(source)
        for row in rows:
            paths = [f"{name}-{copy}/{row[column]}" for column in columns]
            lines.append(",".join([row["person"], row["camera"], row["split"], *paths]))
    (folder / f"{name}.csv").write_text("\n".join(lines))
    result = measured("prepare", f"{name}.csv", name, cwd=folder)
    print(f"{name}: {result['frames']:,} frames, {result['seconds']:.0f} s, {result['GB']:.2f} GB")
    return Dataset(folder / name)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path)
    parser.add_argument("--segment", action="store_true")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        where = Path(scratch), options.source.resolve()
        given = prepared(*where, "usual", 1, ["frames", "masks"])
        if not options.segment:
            prepared(*where, "tenfold", 10, ["frames", "masks"])
            return
        made = prepared(*where, "segmented", 1, ["frames"])
        for column in ("masks", "silhouettes"):
            each = np.concatenate([mask_overlaps(made, given, i, column) for i in range(len(made))])
            print(f"IoU of {column}: mean {each.mean():.3f}, {np.mean(each < 0.9):.1%} under 0.9")


if __name__ == "__main__":
    main()
