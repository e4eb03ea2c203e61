"""mAP of several recipes on one dataset, with the first one's lead over each, paired by person.

python -m tests.benchmarks.accuracy DATASET fusion-small "fusion-small model.branches=gait"
"""

import argparse
from dataclasses import replace
from functools import partial
from itertools import product

from data_prep.dataset import Dataset
from data_prep.labels import shuffled
from reid_models.protocols import TestOptions
from tests.benchmarks.runs import by_person, in_parallel, interval, scored, spread, trained

AVERAGED = TestOptions(all_clips=True, flip=True)
COLUMNS = {
    "one clip": TestOptions(),
    "all-clips, flip": AVERAGED,
    "+ rerank": AVERAGED.changed(rerank=True),
    "+ remove-camera-mean": AVERAGED.changed(remove_camera_mean=True),
}


def run(options, case, seed):
    dataset = Dataset(options.dataset)
    splits = [label.split for label in dataset.labels]
    if options.held_out:
        people = {dataset.labels[i].person for i in dataset.in_splits("train")}
        held = shuffled(people, seed)[: options.held_out]
        kept = ["train" if split == "train" else "junk" for split in splits]
        splits = [
            "test" if x.person in held else s for x, s in zip(dataset.labels, kept, strict=True)
        ]
    dataset.labels = [
        replace(
            label,
            split="junk" if split == "train" and label.camera == options.unseen_camera else split,
        )
        for label, split in zip(dataset.labels, splits, strict=True)
    ]
    model = trained(case, dataset, seed)
    one_clip, *averaged = COLUMNS.values()
    scores = scored(model, dataset, one_clip) + scored(model, dataset, *averaged)
    return dict(zip(COLUMNS, scores, strict=True))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset")
    parser.add_argument(
        "cases", nargs="+", help="each a recipe, then any KEY=VALUE, in one argument"
    )
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--processes", type=int, default=1)
    parser.add_argument(
        "--held-out",
        type=int,
        metavar="N",
        help="cross-validate: each seed tests on N training people, and test people are not read",
    )
    parser.add_argument("--unseen-camera", help="leave this camera out of training")
    options = parser.parse_args()
    jobs = list(product(options.cases, range(options.seeds)))
    results = in_parallel(partial(run, options), jobs, options.processes)

    def runs(case, column):
        return [results[case, seed][column] for seed in range(options.seeds)]

    print(
        "recipe",
        *COLUMNS,
        "rank 1",
        "mAP over people",
        "lead, one clip",
        "lead, averaged",
        sep=" | ",
    )
    for case in options.cases:
        cells = [spread([each.mAP for each in runs(case, column)]) for column in COLUMNS]
        averaged = runs(case, "all-clips, flip")
        cells += [spread([each.rank1 for each in averaged]), interval(by_person(averaged))]
        cells += [
            interval(by_person(runs(options.cases[0], column)) - by_person(runs(case, column)))
            for column in ("one clip", "all-clips, flip")
            if case != options.cases[0]
        ]
        print(case, *cells, sep=" | ")


if __name__ == "__main__":
    main()
