"""`gaitfuse search`: the tracklets of a gallery that are most like one query. It starts no Ray."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from data_prep.dataset import Dataset
from data_prep.errors import InputError
from data_prep.footage import Footage
from data_prep.labels import Labels
from data_prep.layouts.source import FolderTracklet, ImageFolder, number_images
from data_prep.storage import file_names, local_path, locate, output_file, written_whole
from jobs.console import note
from jobs.embedding_table import Provenance, read_provenance, similarities_to
from jobs.model_card import ModelCard
from jobs.model_source import FoundModel, load_model
from jobs.pictures import draw_ranking
from jobs.workspace import stamp, storage_folder
from reid_models.serving import ServedModel

MOST_DRAWN = 48


@dataclass(frozen=True)
class Match:
    rank: int
    tracklet: str
    person: str
    camera: str
    similarity: float  # cosine
    false_accept_rate: float | None  # the strictest of the model card's thresholds that it passes


@dataclass(frozen=True)
class SearchResult:
    query: str
    gallery: int
    matches: list[Match]
    picture: str


def search(
    model: str | Path,
    gallery: str | Path,
    query: str | Path,
    *,
    masks: str | Path | None = None,
    top: int = 10,
    data: str | Path | None = None,
    picture: str | Path | None = None,
    overwrite: bool = False,
    storage: str | Path | None = None,
) -> SearchResult:
    """`data` has the gallery's pictures, by default where it lay when it was embedded."""
    root, table = storage_folder(storage), locate(gallery)
    path = output_file(picture, overwrite) if picture else root / "searches" / f"{stamp()}.png"
    provenance, tracklet = read_provenance(table), _query(local_path(query), masks)
    found = load_model(model, root)
    if provenance.weights_sha256 != found.weights_sha256:
        raise InputError(
            f"{table} was embedded by {provenance.model or 'another model'}, not by "
            f"{found.address}, and two models' embeddings cannot be compared. Write it again with "
            "`gaitfuse embed`."
        )
    (images,) = FolderTracklet.read([tracklet])
    for lost in images.unreadable:
        raise InputError(f"{lost.path} is unreadable: {lost.reason}.")
    served = ServedModel(found.model, provenance.options)
    footage = served.footage(str(query), images.frames, images.masks)
    labels, similarities = similarities_to(table, served.embedder([footage])[0])
    rates = _rates(found, provenance)
    matches = [
        Match(
            rank,
            labels[i].tracklet,
            labels[i].person,
            labels[i].camera,
            float(similarities[i]),
            min((rate for limit, rate in rates if similarities[i] > limit), default=None),
        )
        for rank, i in enumerate(np.argsort(-similarities, kind="stable")[:top], 1)
    ]
    stored = _gallery_footage(data, provenance)
    tiles = [
        (f"{m.rank}: {m.similarity:.3f}\n{m.person} | {m.camera}", stored.get(m.tracklet))
        for m in matches[:MOST_DRAWN]
    ]
    with written_whole(path) as partial:
        draw_ranking(footage, tiles).save(partial, format="PNG")
    return SearchResult(str(query), len(labels), matches, str(path))


def _query(folder: Path, masks: str | Path | None) -> FolderTracklet:
    """A folder of frames, or one with frames/, masks/ or both."""

    def images_in(path: Path) -> ImageFolder:
        if not (found := path.is_dir() and number_images(path, file_names(path))):
            raise InputError(f"{path} is no folder of images. Name one tracklet's crops.")
        return found

    inner = {name.lower(): folder / name for name in file_names(folder)} if folder.is_dir() else {}
    places = {kind: inner[kind] for kind in ("frames", "masks") if kind in inner} or {
        "frames": folder
    }
    places |= {"masks": local_path(masks)} if masks else {}
    found = {kind: images_in(path) for kind, path in places.items()}
    return FolderTracklet(
        labels=Labels("", "", "", ""), frames=found.get("frames"), masks=found.get("masks")
    )


def _rates(found: FoundModel, provenance: Provenance) -> list[tuple[float, float]]:
    """The card's thresholds, if they were measured with the gallery's test-time options."""
    measured = ModelCard.model_validate_json(found.card).validation if found.card else None
    applied = provenance.options.for_embedding().names()
    if not measured or measured.options != applied:
        return []
    return [(each.similarity, each.false_accept_rate) for each in measured.thresholds]


def _gallery_footage(data: str | Path | None, provenance: Provenance) -> dict[str, Footage]:
    try:
        if not (location := data or provenance.dataset):
            raise InputError("The table does not say where its dataset is.")
        dataset = Dataset(location)
        if provenance.dataset_fingerprint not in (dataset.fingerprint, *dataset.manifest.earlier):
            raise InputError(f"{dataset.path} is not the dataset that was embedded.")
    except InputError as error:
        if data:
            raise
        note(f"{error} To draw the gallery's pictures, name it with --data.")
        return {}
    return {label.tracklet: dataset.footage(i) for i, label in enumerate(dataset.labels)}
