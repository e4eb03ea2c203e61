"""The stored form of a dataset: shards, an index of tracklets, and a manifest written last."""

import hashlib
from collections.abc import Sequence

import pyarrow as pa
from pydantic import BaseModel, Field, ValidationError

from data_prep.errors import InputError
from data_prep.labels import LABEL_COLUMNS
from data_prep.storage import Location

FORMAT_VERSION = 3
MANIFEST, SHARDS = "manifest.json", "shards"
FIRST_INDEX = "index.parquet"  # from version 3, the manifest names the index
RECEIPT_KEY = b"gaitfuse.receipt"  # in a shard's footer
UNFINISHED = ".unfinished"  # an empty file, there while `prepare` is not done

# Reading one frame fetches its whole row, so a longer tracklet continues in further rows.
FRAMES_PER_ROW = 64

LABEL_FIELDS = [(name, pa.string()) for name in LABEL_COLUMNS]
SHARD_SCHEMA = pa.schema(
    [
        *LABEL_FIELDS,
        ("part", pa.int32()),
        ("frame_numbers", pa.list_(pa.int64())),
        ("frames", pa.list_(pa.binary())),
        ("masks", pa.list_(pa.binary())),
        ("keypoints", pa.list_(pa.binary())),
        ("silhouettes", pa.list_(pa.binary())),
        ("quality", pa.list_(pa.float32())),
        ("gei", pa.binary()),
    ]
)
INDEX_SCHEMA = pa.schema(
    [
        *LABEL_FIELDS,
        ("shard", pa.string()),  # the file's name; before version 3, its number
        ("first_row", pa.int32()),
        ("has_frames", pa.binary()),  # one byte a moment
        ("has_silhouettes", pa.binary()),
        ("quality", pa.float32()),  # the mean; 0 without silhouettes
        ("frames_sha256", pa.string()),
        ("masks_sha256", pa.string()),
        ("keypoints_sha256", pa.string()),
        # Version 1 lacks the rest.
        ("gei_quality", pa.float32()),
        ("cycle", pa.int64()),  # frames; null where no gait cycle shows
        ("segmenter", pa.string()),  # null unless a model made the masks
        ("source", pa.string()),
        ("origin", pa.string()),  # recognises the tracklet when its source is read again
        # Version 2 lacks the rest.
        ("frames_sketch", pa.string()),
        ("masks_sketch", pa.string()),
        ("append", pa.int32()),  # which one brought the tracklet; 0 for the first `prepare`
    ]
)
FIRST_INDEX_COLUMNS = INDEX_SCHEMA.names[: INDEX_SCHEMA.names.index("gei_quality")]


def shard_path(dataset: Location, name: str) -> Location:
    return dataset / SHARDS / name


def joint_fingerprint(fingerprints: Sequence[str]) -> str:
    """Of datasets that are used together."""
    if len(fingerprints) == 1:
        return fingerprints[0]
    return hashlib.sha256("".join(fingerprints).encode()).hexdigest()


class Skipped(BaseModel):
    path: str
    reason: str


class PeopleSplit(BaseModel):
    train: list[str]
    test: list[str]


class _Versioned(BaseModel):
    format_version: int


class Manifest(_Versioned):
    fingerprint: str
    tracklets: int
    frames: int
    people: list[str]
    settings: dict[str, str | int]
    skipped: list[Skipped]
    splits: dict[str, list[PeopleSplit]] = {}  # by protocol, for those that average several
    notes: list[str] = []  # what the reader found that bears on scores
    terms: list[str] = []  # of use, as users stated them
    earlier: list[str] = []  # its fingerprints before each append
    generation: int = 0
    index: str = Field(FIRST_INDEX, pattern=r"^index[\w-]*\.parquet$")

    @property
    def layout(self) -> str:
        return str(self.settings.get("layout"))

    @classmethod
    def read(cls, dataset: Location) -> Manifest:
        path = dataset / MANIFEST
        if not path.is_file():
            if (dataset / UNFINISHED).is_file():
                raise InputError(
                    f"The dataset {dataset} is unfinished. Run the same `gaitfuse prepare` again, "
                    "and it goes on where it stopped."
                )
            problem = f"has no {MANIFEST}" if dataset.exists() else "does not exist"
            raise InputError(
                f"The dataset {dataset} {problem}. Check the path, or make it with: "
                "gaitfuse prepare SOURCE DATASET"
            )
        try:
            return read_versioned(path, cls, FORMAT_VERSION)
        except ValidationError as error:
            raise InputError(f"{path} is damaged. Prepare the dataset again.") from error


def read_versioned[Stored: BaseModel](path: Location, kind: type[Stored], newest: int) -> Stored:
    """Checks the version first, so that a newer file is not reported as a damaged one."""
    text = path.read_bytes()
    check_version(path, _Versioned.model_validate_json(text).format_version, newest)
    return kind.model_validate_json(text)


def check_version(path: Location, found: int, newest: int) -> None:
    if found > newest:
        raise InputError(
            f"{path} has format version {found}, and this gaitfuse reads up to {newest}. "
            "Upgrade gaitfuse."
        )
