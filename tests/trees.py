"""Rendered sources, laid out as the benchmarks are distributed."""

import io
import tarfile
from itertools import product

import av
import cv2
import numpy as np

from data_prep import images
from data_prep.layouts.casia_b import CONDITIONS, VIEWS
from data_prep.walkers import Walker, render

BACKDROP = np.full((256, 128, 3), 120, np.uint8)


def write(path, contents=b""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(contents if isinstance(contents, bytes) else contents.encode())
    return path


def walk(person, view, frames):
    """Frames and masks. A person's number decides their looks."""
    walker = Walker.draw(np.random.default_rng(person))
    return [render(walker, view, time, BACKDROP) for time in range(frames)]


def write_video(path, frames, codec="ffv1", rotation=0):
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, rate=25)
        stream.codec_context.height, stream.codec_context.width = frames[0].shape[:2]
        stream.codec_context.pix_fmt = "bgr0" if codec == "ffv1" else "yuv420p"
        if rotation:
            stream.set_display_rotation(rotation)
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "rgb24")))
        container.mux(stream.encode())
    return path


def write_tar(path, members):
    path.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, "w:gz", compresslevel=1) as tar:
        for name, contents in members.items():
            member = tarfile.TarInfo(name)
            member.size, member.mtime = len(contents), 10**9
            tar.addfile(member, io.BytesIO(contents))


def casia_b_archives(folder, people, empty=(), views=VIEWS):
    """One archive of masks a person. The `empty` walks are missing, blank or short, by turns."""
    blank = images.encode_mask(np.zeros((128, 64), np.uint8))
    damage = dict(zip(empty, [[], [blank] * 6, None] * len(empty), strict=False))
    for person in people:
        masks = {v: [images.encode_mask(m) for _, m in walk(person, int(v), 8)] for v in views}
        members = {}
        for (shift, condition), view in product(enumerate(CONDITIONS), views):
            name = f"{person:03d}-{condition}-{view}"
            files = damage.get(name, masks[view][shift % 4 :][:5])
            for number, mask in enumerate(masks[view][:4] if files is None else files, 40):
                members[f"{person:03d}/{condition}/{view}/{name}-{number:03d}.png"] = mask
        write_tar(folder / f"{person:03d}.tar.gz", members)
    return folder


def crossing(person, view=90, frames=24):
    """The empty scene, and whole frames and masks of a walker who enters late from the right."""
    noise = np.random.default_rng(0).integers(0, 50, (12, 16, 3), np.uint8)
    scene = cv2.resize(noise + np.array([40, 200, 40], np.uint8), (320, 240))
    pictures, masks = [scene] * 3, [np.zeros((240, 320), np.uint8)] * 3
    for time, (frame, mask) in enumerate(walk(person, view, frames)):
        place = np.s_[60:188, 290 - 9 * time :][:2]
        picture, whole = np.pad(scene, ((0, 0), (0, 64), (0, 0))), np.zeros((240, 384), np.uint8)
        whole[place][:, :64] = mask
        picture[place][:, :64][mask > 0] = frame[mask > 0]
        pictures.append(np.ascontiguousarray(picture[:, :320]))
        masks.append(np.ascontiguousarray(whole[:, :320]))
    return scene, pictures, masks


def two_cameras(folder, people, frames=4):
    """iLIDS-VID's layout. Every other person looks different on the second camera."""
    for person, (camera, view) in product(people, [("cam1", 70), ("cam2", 110)]):
        name = f"{camera}/person{person:03d}"
        looks = person + 1000 * (camera == "cam2" and person % 2)
        for number, (frame, _) in enumerate(walk(looks, view, frames), 317):
            file = f"{name}/{name.replace('/', '_')}_{number:05d}.png"
            write(folder / "i-LIDS-VID/sequences" / file, cv2.imencode(".png", frame)[1].tobytes())
    return folder
