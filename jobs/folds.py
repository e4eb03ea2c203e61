"""Which training people a run holds out for validation. Appending footage moves none of them."""

from collections import defaultdict
from collections.abc import Sequence

from data_prep.dataset import Tracklets
from data_prep.labels import on_several_cameras, shuffled
from data_prep.shard_files import Shards

SEED = 0  # not the recipe's, so that runs with different seeds validate on the same people


def held_out_people(dataset: Tracklets, training: Sequence[int], fold: int, folds: int) -> set[str]:
    """People whom several cameras saw are dealt to the folds in turn, and later ones after them."""
    appends: dict[Shards, dict[int, list[int]]] = defaultdict(lambda: defaultdict(list))
    for i in training:
        appends[dataset.footage(i).shards][dataset.entry(i)["append"] or 0].append(i)
    originals = (dataset.labels[i] for each in appends.values() for i in each[0])
    first = shuffled(on_several_cameras(originals), SEED)
    held_out = set(first[fold::folds])
    for own in appends.values():
        present = [dataset.labels[i] for i in own.pop(0)]
        dealt = on_several_cameras(present)
        for number in sorted(own):
            # Who has trained goes on training, unless there were too few to validate on.
            settled = {label.person for label in present} if len(dealt) > folds else dealt
            present += [dataset.labels[i] for i in own[number]]
            new = shuffled(on_several_cameras(present) - settled, SEED)
            held_out.update(new[(fold - len(dealt)) % folds :: folds])
            dealt = dealt | set(new)
    return held_out
