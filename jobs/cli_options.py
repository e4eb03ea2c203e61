"""The arguments and options that several commands share."""

import re
from typing import Annotated, Literal

from typer import Argument, BadParameter, Option

from cluster.workers import Device


def _worker_count(text: str) -> int | tuple[int, int]:
    if not (match := re.fullmatch(r"([1-9]\d*)(?::([1-9]\d*))?", text)):
        raise BadParameter("write a count such as 4, or a range such as 2:8")
    return (int(match[1]), int(match[2])) if match[2] else int(match[1])


DatasetPath = Annotated[str, Argument(metavar="DATASET", help="A folder, or an s3:// address.")]
Data = Annotated[str, Option(metavar="DATASET", help="Made by `prepare`.")]
Model = Annotated[
    str,
    Argument(metavar="MODEL", help="models:/NAME/VERSION, models:/NAME@ALIAS, a run, or a folder."),
]
Protocol = Annotated[
    str | None,
    Option(
        metavar="NAME", help="`inspect` lists a dataset's.  [default: the model's or the data's]"
    ),
]
Split = Annotated[
    str | None,
    Option(
        metavar="N|all",
        help="Of iLIDS-VID's or PRID2011's ten, from 0.",
        parser=lambda text: int(text) if text.isdecimal() else text,
    ),
]
Datasets = Annotated[
    list[str], Option(metavar="DATASET", help="Made by `prepare`. May be repeated.")
]
ValidationData = Annotated[
    list[str],
    Option(
        metavar="DATASET",
        help="Has the validation people.  [default: the run's]",
        show_default=False,
    ),
]
Overrides = Annotated[
    list[str], Argument(metavar="[KEY=VALUE]...", help="Changes to the recipe.", show_default=False)
]
Init = Annotated[str | None, Option(metavar="MODEL", help="Fine-tune this model.")]
Register = Annotated[
    str | None, Option(metavar="NAME", help="Add the model to the registry under this name.")
]
Terms = Annotated[
    str | None, Option(metavar="TEXT", help="The data's terms of use, for model cards.")
]
Pictures = Annotated[bool, Option(help="Show pictures of people in the report.")]
DeviceChoice = Annotated[Device, Option(help="auto takes GPUs if the cluster has any.")]
Storage = Annotated[
    str | None,
    Option(
        metavar="FOLDER",
        help="For runs; may be s3://.  [default: GAITFUSE_STORAGE or gaitfuse-runs]",
    ),
]
Precision = Annotated[
    Literal["auto", "bf16", "float32"], Option(help="auto takes bf16 where the hardware has it.")
]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace the output if it exists.")]
Json = Annotated[bool, Option("--json", help="Print the result as one JSON object.")]
AllClips = Annotated[bool | None, Option(help="Average all of a tracklet's clips.")]
Flip = Annotated[bool | None, Option(help="Average each clip with its mirror image.")]
Rerank = Annotated[bool | None, Option(help="Re-rank by k-reciprocal neighbours.")]
CameraMean = Annotated[bool | None, Option(help="Subtract each camera's mean embedding.")]
ElasticWorkers = Annotated[
    str | None,
    Option(
        metavar="N|FEWEST:MOST",
        help="A range follows the cluster.  [default: one for each GPU, or one on CPU]",
        parser=_worker_count,
    ),
]
EmbeddingWorkers = Annotated[
    int | None, Option(min=1, help="Embed on Ray.  [default: in this process, unless submitted]")
]
Address = Annotated[
    str | None,
    Option(metavar="URL", help="The cluster's job server.  [default: RAY_API_SERVER_ADDRESS]"),
]
JobId = Annotated[str, Argument(metavar="JOB", help="As `submit` or `status` gives it.")]
