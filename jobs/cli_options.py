"""The arguments and options that several commands share."""

from typing import Annotated, Literal

from typer import Argument, Option

from cluster.workers import Device

DatasetPath = Annotated[str, Argument(metavar="DATASET", help="A folder, or an s3:// address.")]
Data = Annotated[str, Option(metavar="DATASET", help="A folder made by `prepare`.")]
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
        metavar="FOLDER", help="Where runs are kept.  [default: GAITFUSE_STORAGE or gaitfuse-runs]"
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
