"""Protocols: who trains, who queries whom, and which answers count."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from data_prep.errors import InputError, suggest
from data_prep.labels import Labels, in_casia_b_mie_split, in_casia_b_split, in_two_camera_split
from data_prep.schema import Manifest
from reid_models.config import Config

CROSS_CAMERA = "cross-camera"


class TestOptions(Config):
    """Each changes what a score means, so a score names those that were on."""

    __test__ = False  # pytest would take it for a test

    all_clips: bool = False
    flip: bool = False
    rerank: bool = False
    remove_camera_mean: bool = False

    def changed(self, **options: bool | None) -> TestOptions:
        """None leaves an option as it is."""
        return self.model_copy(update={k: v for k, v in options.items() if v is not None})

    def for_embedding(self) -> TestOptions:
        """Without those that apply only in ranking."""
        return self.changed(rerank=False, remove_camera_mean=False)

    def names(self) -> list[str]:
        return [name.replace("_", "-") for name, is_on in self if is_on]


@dataclass(frozen=True)
class Protocol:
    name: str
    layout: str | None = None  # the benchmark that it belongs to
    # A tracklet of the query's person is a match if these labels differ and those agree.
    # Otherwise it is left out of the ranking.
    differing: tuple[str, ...] = ("camera",)
    agreeing: tuple[str, ...] = ()
    # If set, each view's gallery is ranked alone, and the score is a mean over these.
    mean_over: Literal["view pairs", "view differences"] | None = None
    split_of: Callable[[str, str], str] | None = None  # from person and condition
    has_numbered_splits: bool = False

    def fits(self, manifest: Manifest) -> bool:
        if self.has_numbered_splits:
            return self.name in manifest.splits
        return self.layout in (None, manifest.layout)

    def divided(self, labels: Sequence[Labels]) -> list[Labels]:
        """The labels with this protocol's splits, if it works them out from the other labels."""
        if not self.split_of:
            return list(labels)
        for label in labels:
            if not (label.person.isdecimal() and label.condition and label.view):
                raise InputError(
                    f"The protocol {self.name} needs labels such as person 075, condition nm-01 "
                    f"and view 090, and {label.tracklet} has {label.person}, {label.condition} "
                    f"and {label.view}."
                )
        return [
            replace(label, split=self.split_of(label.person, str(label.condition).lower()))
            for label in labels
        ]


PROTOCOLS = {
    protocol.name: protocol
    for protocol in (
        Protocol(CROSS_CAMERA),
        Protocol("changed-clothes", differing=("camera", "clothes")),
        Protocol("same-clothes", agreeing=("clothes",)),
        Protocol("mars", "mars"),
        Protocol("ccvid", "ccvid"),
        Protocol("ilids-vid", "ilids-vid", has_numbered_splits=True),
        Protocol("prid2011", "prid2011", has_numbered_splits=True),
        Protocol("prid2011-200", "prid2011", has_numbered_splits=True),
        Protocol("casia-b", "casia-b", (), (), "view pairs", in_casia_b_split),
        Protocol("casia-b-mie", "casia-b", (), (), "view differences", in_casia_b_mie_split),
    )
}


class Division(Config):
    """A protocol, and which of its numbered splits if it has them."""

    protocol: str = CROSS_CAMERA
    split: int | None = None

    def __str__(self) -> str:
        return self.protocol if self.split is None else f"{self.protocol} split {self.split}"

    def apply(self, labels: Sequence[Labels], manifest: Manifest) -> list[Labels]:
        if self.split is None:
            return protocol_named(self.protocol).divided(labels)
        people = manifest.splits[self.protocol][self.split]
        train, test = set(people.train), set(people.test)
        return [
            replace(label, split=in_two_camera_split(label.person, label.camera, train, test))
            for label in labels
        ]


def refuse_seen_people(seen: list[str], trained: Division | None = None) -> None:
    if seen:
        how = f" It was trained under {trained}." if trained else ""
        raise InputError(
            f"The model was trained or validated on {len(seen)} of the test people, such as "
            f"'{seen[0]}', so its score would mean nothing.{how} Test on other people, or train "
            "with this protocol and split."
        )


def protocol_named(name: str) -> Protocol:
    if name not in PROTOCOLS:
        raise InputError(f"There is no protocol '{name}'. {suggest(name, PROTOCOLS)}")
    return PROTOCOLS[name]


def default_protocol(manifest: Manifest) -> str:
    """A benchmark's usual protocol has its layout's name."""
    return manifest.layout if manifest.layout in PROTOCOLS else CROSS_CAMERA


def offered_protocols(manifest: Manifest, labels: Sequence[Labels]) -> list[str]:
    """The default comes first."""
    offered = [
        name
        for name, protocol in PROTOCOLS.items()
        if protocol.fits(manifest)
        and all(
            any(getattr(label, column) for label in labels)
            for column in (*protocol.differing, *protocol.agreeing)
        )
    ]
    return sorted(offered, key=lambda name: name != default_protocol(manifest))
