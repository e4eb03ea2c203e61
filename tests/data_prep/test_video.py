"""MOT sequences, and video with a tracker's output."""

import json
import shutil

import cv2
import numpy as np
import pytest

from data_prep import images, planning, video
from data_prep.dataset import Dataset
from data_prep.errors import InputError
from data_prep.layouts import mot, read_source
from data_prep.layouts.mot_boxes import read_boxes
from tests.trees import write, write_video

CLEAN = "1,7,11,21,16,32,1,-1,-1,-1\n2,7,12.4,21,16,32,1,-1,-1,-1\n2,8,41,1,20,40,0.9,-1,-1,-1\n"
HEADER = "frame,id,bb_left,bb_top,bb_width,bb_height,conf,x,y,z\n"


def scenes(count=30):
    """Frame n is grey level 5n, with a white patch at rows 20 to 51 and columns 10 to 25."""
    frames = [np.full((64, 96, 3), 5 * number, np.uint8) for number in range(1, count + 1)]
    for frame in frames:
        frame[20:52, 10:26] = 255
    return frames


def boxes(tracks):
    """Track 1 is the patch; the others lie on the grey."""
    return "".join(
        f"{frame},{track},{11 if track == 1 else 51},21,16,32,1,-1,-1,-1\n"
        for track, frames in tracks.items()
        for frame in frames
    )


def crops(dataset, name):
    (i,) = (i for i, label in enumerate(dataset.labels) if label.tracklet == name)
    taken = dataset.footage(i).take(
        dict.fromkeys(("frame_numbers", "frames"), range(dataset.length(i)))
    )
    return dict(zip(taken["frame_numbers"], map(images.decode_frame, taken["frames"]), strict=True))


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n\r\n"),
        CLEAN.replace(",", " "),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ";").replace(".", ","),
        "Tracks of 3 May\n2027\n" + HEADER.upper() + CLEAN + ",,,,,,,,,\n",
        "id,frame,w,h,x,y\n7,1,16,32,11,21\n7,2,16,32,12.4,21\n8,2,20,40,41,1",
        "# Tracks of the north hall in May\n# id frame x y w h\n"
        "7 1 11 21 16 32\n7 2 12 21 16 32\n8 2 41 1 20 40",
        CLEAN.replace("2,7,", "2.000e+00,7.0,") + CLEAN,
    ],
)
def test_boxes_as_trackers_and_people_save_them(tmp_path, text):
    found = read_boxes(write(tmp_path / "gt.txt", text)).by_track
    assert {track: rows.tolist() for track, rows in found.items()} == {
        7: [[1, 10, 20, 26, 52], [2, 11, 20, 27, 52]],
        8: [[2, 40, 0, 60, 40]],
    }


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("frame_no,who,x1,y1,x2,y2\n1,1,5,5,50,90", "names no column"),
        (CLEAN.replace("1,7", "0,7"), "line 1 has frame 0"),
        (CLEAN.replace("12.4", "12,4"), "line 2 has 11 values"),
        (CLEAN.replace("12.4", "nan"), "line 2: the left 'nan'"),
        (CLEAN.replace("2,8", "2,7"), "two boxes for track 7 in frame 2"),
        (CLEAN + "three,8,1,1,9,9,1,-1,-1,-1", "line 4 is not a box"),
        ("1,-1,11,21,16,32,0.9", "belong to no track"),
        ("1,1,0.1,0.2,0.05,0.3", "under 4 pixels"),
        ("frame,id,x1,y1,x2,y2\n1,1,5,5,50,90", "names no column 'left'"),
    ],
)
def test_unclear_boxes_name_the_cause(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read_boxes(write(tmp_path / "gt.txt", text))


def test_only_ground_truth_marks_boxes_to_leave_out(tmp_path):
    ends = ["1,1,0.8", "0,1,1", "1,3,1", "1,1,0.1"]
    text = "".join(f"1,{track},1,1,9,9,{end}\n" for track, end in enumerate(ends))
    truth = read_boxes(write(tmp_path / "gt.txt", text))
    assert (list(truth.by_track), list(truth.left_out.values())) == ([0], [1, 1, 1])
    assert len(read_boxes(write(tmp_path / "tracks.txt", text)).by_track) == 4


def test_a_video_and_its_frames_give_the_same_crops_counted_from_one(tmp_path, prepare):
    text = boxes({1: range(1, 31), 2: [3, 4, 20]}) + "5,3,-3,50,16,20,1,-1,-1,-1\n"
    text += "6,3,92,1,16,32,1,-1,-1,-1\n"
    film = write_video(tmp_path / "hall.AVI", scenes())
    for copy in ("hall", "hall-again"):
        write(tmp_path / f"MOT/{copy}/gt/gt.txt", text)
        for number, frame in enumerate(scenes(), 1):
            write(
                tmp_path / f"MOT/{copy}/img1/{number:06d}.png",
                cv2.imencode(".png", frame)[1].tobytes(),
            )
    from_video = prepare(film, tmp_path / "a", tracks=write(tmp_path / "out/result.txt", text))
    from_frames = prepare(tmp_path / "MOT", tmp_path / "b")
    assert from_video.fingerprint == from_frames.fingerprint
    assert from_frames.skipped_files == {
        "hall-again": "it repeats hall",
        "hall/3, frame 6": "the box is mostly outside the 96x64 picture",
    }
    dataset = Dataset(tmp_path / "a")
    patch = crops(dataset, "hall/1")[1][..., 0] > 127
    assert (patch.shape, cv2.boundingRect(patch.view(np.uint8))) == ((34, 20), (2, 1, 16, 32))
    assert {n: crop.mean() for n, crop in crops(dataset, "hall/2").items()} == {
        3: 15,
        4: 20,
        20: 100,
    }
    assert crops(dataset, "hall/3")[5].shape == (16, 14, 3)


def test_a_long_video_is_decoded_once_into_several_shards(tmp_path, prepare, monkeypatch):
    write_video(tmp_path / "s/hall.avi", scenes())
    write(tmp_path / "s/hall.txt", boxes({2: range(1, 31), 3: range(1, 9), 10: range(5, 14)}))
    monkeypatch.setattr(planning, "FEWEST_FRAMES_PER_SHARD", 8)
    monkeypatch.setattr(mot, "LONGEST_TRACKLET", 20)
    decode, opened = video.decode, []
    monkeypatch.setattr(video, "decode", lambda path: opened.append(path) or decode(path))
    assert prepare(tmp_path / "s", tmp_path / "data").people == 3
    assert (len(opened), prepare.written) == (1, [0, 1, 2, 3])
    second_half = crops(Dataset(tmp_path / "data"), "hall/2-2")
    assert {n: crop.mean() for n, crop in second_half.items()} == {n: 5 * n for n in range(16, 31)}


def test_a_video_filmed_upright_is_turned_as_opencv_turns_it(tmp_path):
    film = write_video(tmp_path / "phone.mp4", scenes(2), "mpeg4", rotation=-90)
    expected = cv2.VideoCapture(str(film)).read()[1]
    assert expected.shape == (96, 64, 3)
    assert cv2.absdiff(video.pixels(next(video.decode(film))[1]), expected).mean() < 3


@pytest.fixture
def two_videos(tmp_path):
    for name in ("north", "süd"):
        write_video(tmp_path / f"s/{name}.avi", scenes(4))
        write(tmp_path / f"s/{name}.txt", boxes({1: [1, 2], 2: [3, 4]}))
    return tmp_path / "s"


def test_only_the_table_makes_two_tracks_one_person(two_videos, tmp_path, prepare):
    assert len({each.labels.person for each in read_source(two_videos).tracklets}) == 4
    rows = "Sequence;Track;Person;Split\nnorth.avi;1;007;test\nsüd;02;007;test\nsüd;9;008;train\n"
    write(two_videos / "People.csv", rows)
    summary = prepare(two_videos, tmp_path / "data")
    assert [(x.person, x.camera) for x in Dataset(tmp_path / "data").labels] == [
        ("007", "north"),
        ("north/2", "north"),
        ("süd/1", "süd"),
        ("007", "süd"),
    ]
    assert "2 tracks are in no people.csv" in summary.notes[0]
    assert list(summary.skipped_files) == ["süd/9"]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("nort,1,a,test", "line 2 has the sequence 'nort'. Did you mean 'north'"),
        (",1,a,test", "Choose from: north, süd"),
        ("north,one,a,test", "whole number"),
        ("north,1,a,test\nnorth,1,b,test", "earlier line"),
        ("north,1,a,test\nsüd,1,a,train", "both training and test"),
    ],
)
def test_an_unclear_table_of_people(two_videos, tmp_path, prepare, rows, message):
    write(two_videos / "people.csv", f"sequence,track,person,split\n{rows}")
    with pytest.raises(InputError, match=message):
        prepare(two_videos, tmp_path / "data")


def test_videos_that_do_not_fit_their_boxes(two_videos, tmp_path, prepare):
    with pytest.raises(InputError, match="Name the video itself"):
        read_source(two_videos, tracks=two_videos / "north.txt")
    write(two_videos / "north.txt", boxes({1: range(1, 9)}))
    with pytest.raises(InputError, match=r"4 of 12 images.*frame 5: the video ends before"):
        prepare(two_videos, tmp_path / "data")
    write(two_videos / "north.avi", "no video")
    with pytest.raises(InputError, match=r"north\.avi, frame 1: the video cannot be decoded"):
        prepare(two_videos, tmp_path / "data")
    for path in two_videos.glob("*.txt"):
        path.unlink()
    with pytest.raises(InputError, match="--tracks FILE"):
        read_source(two_videos)


def test_a_playlist_does_not_open_other_files(two_videos):
    playlist = write(two_videos / "list.avi", "ffconcat version 1.0\nfile north.avi\n")
    with pytest.raises(video.UnreadableVideo):
        next(video.decode(playlist))


def test_a_video_beside_folders_of_crops_does_not_change_their_layout(source, tmp_path):
    shutil.copytree(source / "frames/001", tmp_path / "001")
    write(tmp_path / "raw.mp4")
    write(tmp_path / "raw.txt", CLEAN)
    assert read_source(tmp_path).settings["layout"] == "folders"


def test_keypoints_in_the_videos_pixels_follow_the_crop(two_videos, tmp_path, prepare):
    write(tmp_path / "poses/other.json", "{}")
    with pytest.raises(InputError, match=r"such as north/1\.json"):
        prepare(two_videos, tmp_path / "data", keypoints=tmp_path / "poses")
    write(tmp_path / "poses/north/1.json", json.dumps({20: [[15, 30, 0.5]]}))
    with pytest.raises(InputError, match="keypoints for frames 20 to 20"):
        prepare(two_videos, tmp_path / "data", keypoints=tmp_path / "poses")
    write(tmp_path / "poses/north/1.json", json.dumps({2: [[15, 30, 0.5]]}))
    summary = prepare(two_videos, tmp_path / "data", keypoints=tmp_path / "poses")
    first, second = Dataset(tmp_path / "data").footage(0).take({"keypoints": [0, 1]})["keypoints"]
    assert (first, np.frombuffer(second, "<f4").tolist()) == (None, [7, 11, 0.5])
    assert "3 tracklets have no keypoints" in summary.notes[-1]


def test_one_video_of_several_and_the_same_video_again(two_videos, tmp_path, prepare):
    write(two_videos / "people.csv", "sequence,track,person\nnorth,1,007\nsüd,1,007")
    write(two_videos / "süd.txt", boxes({1: [2, 3]}))
    assert prepare(two_videos / "north.avi", tmp_path / "data").tracklets == 2
    assert prepare(two_videos / "süd.avi", tmp_path / "data", append=True).tracklets == 3
    shutil.copytree(two_videos, tmp_path / "all/monday")
    assert prepare(tmp_path / "all", tmp_path / "data", append=True).tracklets == 3
    write(tmp_path / "all/people.csv", "sequence,track,person\nmonday/north,1,008")
    with pytest.raises(InputError, match="has as north/1, with other labels"):
        prepare(tmp_path / "all", tmp_path / "data", append=True)


def test_a_named_video_takes_shared_boxes_only_if_it_is_alone(tmp_path):
    north = write_video(tmp_path / "north.avi", scenes(2))
    write(tmp_path / "gt/gt.txt", boxes({1: [1, 2]}))
    assert len(read_source(north).tracklets) == 1
    write_video(tmp_path / "south.avi", scenes(2))
    with pytest.raises(InputError, match="no file of boxes"):
        read_source(north)


def test_an_empty_camera_and_a_trackers_class_names(two_videos):
    write(two_videos / "north.txt", "")
    write(two_videos / "süd.txt", "frame,id,x,y,w,h,score,class\n1,4,1,1,9,9,0.9,person")
    source = read_source(two_videos)
    assert ([*map(len, source.tracklets)], source.skipped[0].path) == ([1], "north")


def test_copies_share_their_people_and_images_may_count_from_zero(tmp_path):
    for copy in ("02-DPM", "02-SDP"):
        write(tmp_path / copy / "gt/gt.txt", boxes({1: [1]}))
        write(tmp_path / copy / "img1/000000.jpg")
    write(tmp_path / "people.csv", "sequence,track,person\n02-SDP,1,007")
    (track,) = read_source(tmp_path).tracklets
    assert (track.labels.person, track.scenes.names) == ("007", {1: "000000.jpg"})


def test_odd_videos_are_read_or_refused(two_videos):
    whole = (two_videos / "north.avi").read_bytes()
    assert (
        len(list(video.decode(write(two_videos / "tag.avi", whole.replace(b"Lavf", b"L\xe9vf")))))
        == 4
    )
    with pytest.raises(video.UnreadableVideo):
        next(video.decode(write(two_videos / "cctv.avi", whole.replace(b"FFV1", b"ZZZZ"))))
