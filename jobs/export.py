"""`gaitfuse export`: a model as a folder that stands alone."""

import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from data_prep.errors import InputError
from data_prep.storage import local_path, written_whole
from jobs.model_source import opened_model
from jobs.workspace import storage_folder
from reid_models.model_files import CARD, CARD_PAGE, DESCRIPTION, WEIGHTS


@dataclass(frozen=True)
class ExportResult:
    out: str
    format: str
    files: list[str]
    weights_sha256: str
    onnx_difference: float | None  # from PyTorch's embeddings of the sample


def export(
    model: str | Path,
    out: str | Path,
    *,
    format: Literal["safetensors", "onnx"] = "safetensors",
    storage: str | Path | None = None,
) -> ExportResult:
    """Writes the folder `out`, whole or not at all. A safetensors folder is usable as a MODEL."""
    target, difference = local_path(out), None
    if target.is_file() or (target.exists() and any(target.iterdir())):
        raise InputError(f"{target} exists. Name a new or empty folder.")
    with (
        opened_model(model, storage_folder(storage)) as (source, found),
        written_whole(target) as folder,
    ):
        folder.mkdir()
        for name in (CARD, CARD_PAGE, *(DESCRIPTION, WEIGHTS) * (format == "safetensors")):
            if (source / name).is_file():
                shutil.copyfile(source / name, folder / name)
        if format == "onnx":
            from reid_models.onnx_export import write_onnx

            difference = write_onnx(found.model, folder)
    files = sorted(path.name for path in target.iterdir())
    return ExportResult(str(target), format, files, found.weights_sha256, difference)
