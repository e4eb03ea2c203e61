"""Gait cycles, and quality."""

import numpy as np
import pytest

from data_prep import images, silhouettes
from data_prep.dataset import Dataset
from data_prep.footage import load_footage
from data_prep.gait_cycles import whole_cycles
from data_prep.walkers import Walker
from tests.support import unpack
from tests.trees import walk


def aligned(person, view, frames):
    return [silhouettes.align(mask) for _, mask in walk(person, view, frames)]


def period(person):
    return Walker.draw(np.random.default_rng(person)).period


@pytest.mark.parametrize("view", [0, 54, 72, 90, 126])
@pytest.mark.parametrize("person", range(3))
def test_the_cycle_is_the_one_that_was_rendered(person, view):
    kept, cycle = whole_cycles(aligned(person, view, 40), range(40))
    assert cycle == pytest.approx(period(person), abs=1.2)
    assert (len(kept), np.ptp(kept)) == (40 // cycle * cycle, len(kept) - 1)


def test_cycles_follow_frame_numbers_across_gaps():
    moments, times = aligned(0, 90, 60), [*range(20), *range(35, 60)]
    kept, cycle = whole_cycles([moments[t] for t in times], [1000 + 3 * t for t in times])
    assert cycle / 3 == pytest.approx(period(0), abs=1)
    assert [sum(p < 20 for p in kept), sum(p >= 20 for p in kept)] == [cycle // 3] * 2


@pytest.mark.parametrize("case", ["standing", "short", "noise"])
def test_without_a_cycle_every_frame_counts(case):
    noise = np.random.default_rng(0).integers(0, 256, (40, 64, 44), np.uint8)
    moments = {"standing": aligned(0, 90, 1) * 40, "short": aligned(0, 90, 9), "noise": noise}[case]
    assert whole_cycles(moments, range(len(moments))) == ([*range(len(moments))], None)


def test_the_gei_of_whole_cycles_depends_less_on_where_the_tracklet_starts():
    masks = [images.encode_mask(mask) for _, mask in walk(1, 90, 30)]
    clips = [load_footage("", {}, dict(enumerate(masks[s : s + 18])), {}) for s in range(8)]

    def pixels(raw):
        return np.frombuffer(raw, np.uint8).astype(float)

    over_cycles = [pixels(clip.columns["gei"][0]) for clip in clips]
    over_all = [np.mean([*map(pixels, clip.columns["silhouettes"])], axis=0) for clip in clips]
    assert np.std(over_cycles, axis=0).mean() < 0.8 * np.std(over_all, axis=0).mean()


def test_a_body_cut_by_the_pictures_edge_or_under_a_speck_scores_low():
    ((_, mask),) = walk(0, 0, 1)
    specked = np.pad(mask, ((100, 0), (0, 0)))
    specked[:4, 30:34] = 255
    whole, cut, shrunk = (
        load_footage("", {}, {1: images.encode_mask(each)}, {}).columns["quality"][0]
        for each in (mask, mask[:, 28:], specked)
    )
    assert (whole > 0.9, cut < 0.3, shrunk < 0.6) == (True, True, True)


def test_the_real_walkers_cut_off_at_the_neck_are_the_worst(real_data, tmp_path, prepare):
    summary = prepare(unpack(real_data / "kth-walkers.tar.gz", tmp_path), tmp_path / "data")
    worst = list(summary.lowest_quality)[:9]
    cut_off = [x.tracklet for x in Dataset(tmp_path / "data").labels if "04/oblique" in x.tracklet]
    assert set(cut_off) <= set(worst)
    assert all("/oblique/" in name for name in worst)
