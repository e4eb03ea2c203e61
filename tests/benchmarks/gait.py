"""GaitSet against nearest-GEI matching, and MIE's view estimator, on people they never saw.

python -m tests.benchmarks.gait CASIA_A_FOLDER

The folder holds full-frame masks as person/00_1/*.png, for the views 00, 45 and 90.
"""

import argparse
import tempfile
from itertools import product
from pathlib import Path

import numpy as np
import torch

from data_prep.dataset import Dataset
from data_prep.labels import shuffled
from data_prep.walkers import write_walkers
from reid_models.batch import collate
from reid_models.protocols import TestOptions
from reid_models.views import folded_angle
from tests.benchmarks.runs import by_person, in_parallel, interval, scored, spread, trained
from tests.support import cross_camera, write_dataset

SEEDS = range(3)
ANGLES = {"00": 90, "45": 45, "90": 0}  # CASIA-A counts from the side view


def casia_a(masks, folder):
    """Half the people are for testing. MIE needs frames, so the masks serve as those too."""
    folder.mkdir()
    for kind in ("frames", "masks"):
        (folder / kind).symlink_to(masks.resolve())
    people = shuffled((path.name for path in masks.iterdir()), seed=0)
    rows = ["person,camera,split,view,frames,masks"]
    for walk in sorted(masks.glob("*/*_*")):
        person, view, path = walk.parent.name, walk.name[:2], walk.relative_to(masks)
        split = "test" if person in people[: len(people) // 2] else "train"
        rows.append(f"{person},{view},{split},{ANGLES[view]},frames/{path},masks/{path}")
    (folder / "tracklets.csv").write_text("\n".join(rows))
    return write_dataset(folder, folder / "data")


def nearest_gei(dataset, mirrored):
    tracklets = dataset.in_splits("test")
    raw = [dataset.footage(i).take({"gei": [0]})["gei"][0] for i in tracklets]
    geis = np.frombuffer(b"".join(raw), np.uint8).reshape(-1, 64, 44).astype(np.float32)
    vectors = (geis + mirrored * geis[..., ::-1]).reshape(len(geis), -1)
    return cross_camera([dataset.labels[i] for i in tracklets], vectors)


def run(recipe, path, seed):
    dataset = Dataset(path)
    model = trained(recipe, dataset, seed)
    if recipe == "gaitset-small":
        return scored(model, dataset, TestOptions())[0]
    tracklets, estimator = dataset.in_splits("test"), model.network.view_estimator.cpu().eval()
    batch = collate([model.description.reader.fixed(dataset.footage(i)) for i in tracklets])
    with torch.no_grad():
        estimates = estimator.angles[estimator(batch.as_floats().gei).argmax(dim=1)].numpy()
    return np.abs(estimates - [folded_angle(dataset.labels[i]) for i in tracklets])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("masks", type=Path)
    parser.add_argument("--processes", type=int, default=1)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        real = casia_a(options.masks, Path(folder, "casia-a"))
        write_walkers(Path(folder, "rendered"), 30, 20, views=range(0, 181, 18), walks=1)
        rendered = write_dataset(Path(folder, "rendered"), Path(folder, "rendered/data"))
        cases = [
            ("gaitset-small", real.path),
            ("mie-small", real.path),
            ("mie-small", rendered.path),
        ]
        jobs = [(*case, seed) for case, seed in product(cases, SEEDS)]
        results = in_parallel(run, jobs, options.processes)
        gaitset, *errors = ([results[(*case, seed)] for seed in SEEDS] for case in cases)
        print(f"gaitset-small: mAP {spread([s.mAP for s in gaitset])},", end=" ")
        print(f"rank 1 {spread([s.rank1 for s in gaitset])}, {gaitset[0].queries} queries")
        for mirrored in (False, True):
            gei = nearest_gei(real, mirrored)
            lead = interval(by_person(gaitset) - by_person([gei]))
            print(
                f"nearest GEI, {mirrored=}: mAP {gei.mAP:.1%}, rank 1 {gei.rank1:.1%}, lead {lead}"
            )
        for name, runs in zip(("CASIA-A", "rendered"), errors, strict=True):
            exact, mean_error = spread([np.mean(run == 0) for run in runs]), np.mean(runs)
            print(f"views, {name}: {exact} correct of {len(runs[0])}, {mean_error:.1f} degrees off")


if __name__ == "__main__":
    main()
