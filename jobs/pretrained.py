"""Pretrained weights for clusters without internet: from the submitter's cache to the nodes'."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from data_prep.errors import InputError, first_line
from data_prep.segmentation import DEFAULT_SEGMENTER
from data_prep.storage import Location, copy_file, locate, write_whole
from jobs.shipment import shipment

type HubFile = tuple[str, str]  # a repository, and a file of it

WEIGHTS = "model.safetensors"


def hub_files(command: str, options: dict[str, Any]) -> list[HubFile]:
    """What the command would fetch. Reads its recipe or study, and refuses a faulty one."""
    if command == "prepare" and options["segment"]:
        name = options["segmenter"] or DEFAULT_SEGMENTER
        return [] if name.startswith("/") else [(name, "config.json"), (name, WEIGHTS)]
    if command not in ("train", "tune"):
        return []
    if options["init"]:  # which has its weights, and may complete the recipe
        with suppress(InputError):
            _recipes(command, options)
        return []
    from timm.models import get_pretrained_cfg

    repositories: set[Any] = set()
    for settings in _recipes(command, options):
        for key, backbone in settings.items():
            if key.endswith("backbone") and settings.get(key[:-8] + "weights") == "hub":
                with suppress(RuntimeError):  # the job will say what is wrong with the name
                    repositories.add(getattr(get_pretrained_cfg(backbone), "hf_hub_id", None))
    return [(name, WEIGHTS) for name in sorted(repositories - {None})]


def share_pretrained(files: Iterable[HubFile], storage: Location) -> dict[str, str]:
    """Uploads those that the storage lacks. Returns `Shipment.pretrained`."""
    from huggingface_hub import hf_hub_download

    shared = {}
    for repository, name in files:
        try:
            path = Path(hf_hub_download(repository, name))
        except Exception as error:  # the hub and its HTTP client each have their own
            raise InputError(f"Cannot fetch {repository}: {first_line(error)}") from error
        place = "/".join(path.parts[-4:])  # models--OWNER--NAME/snapshots/REVISION/FILE
        if not (copy := storage / "pretrained" / place).exists():
            copy_file(path, copy)
        shared[place] = str(copy)
    return shared


def unpack_pretrained() -> None:
    """Puts what was shared with this job into this node's hub cache."""
    from huggingface_hub.constants import HF_HUB_CACHE

    for place, copy in shipment().pretrained.items():
        if not (path := Path(HF_HUB_CACHE, place)).exists():
            copy_file(locate(copy), path)
        write_whole(path.parents[2] / "refs" / "main", path.parent.name)


def _recipes(command: str, options: dict[str, Any]) -> list[dict[str, Any]]:
    """For a study, its recipe under each single choice or variant."""
    from jobs.recipe import load_recipe
    from jobs.tuning.study import load_study

    overrides = options["overrides"] or []
    if command == "train":
        return [load_recipe(options["recipe"], overrides).flattened()]
    study = load_study(options["study"])
    base = load_recipe(study.recipe, study.with_settings(overrides))
    choices = [{key: each} for key, kind in study.vary.items() for each in kind.choices or ()]
    recipes = [base]
    for change in (*choices, *study.variants.values()):
        with suppress(InputError):
            recipes.append(base.changed(change))
    return [recipe.flattened() for recipe in recipes]
