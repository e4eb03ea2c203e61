"""The command line. Each command imports its job when it runs, so that --help is quick."""

import json
import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from dataclasses import asdict
from importlib import import_module
from typing import Annotated, Any, Literal

import typer
from typer import Argument, Option

from cluster.errors import ClusterError
from cluster.workers import Device
from data_prep.errors import Diverged, InputError
from jobs import display
from jobs.console import note

app = typer.Typer(
    help="Train video person re-identification models that fuse appearance with gait.",
    epilog="Start with: gaitfuse demo",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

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


@app.command(epilog="Example: gaitfuse demo")
def demo(storage: Storage = None, as_json: Json = False) -> None:
    """Run the whole job on rendered walkers, with two workers."""
    _run("demo", display.show_demo, **locals())


@app.command(epilog="Example: gaitfuse prepare footage/ datasets/walkers")
def prepare(
    source: Annotated[
        str,
        Argument(
            metavar="SOURCE",
            help="A benchmark, video with tracks, a tracklets.csv, or person/camera/tracklet/.",
        ),
    ],
    dataset: DatasetPath,
    layout: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="mars, ilids-vid, prid2011, ccvid, casia-b, casia-a, mot, table or folders.  "
            "[default: detected]",
        ),
    ] = None,
    tracks: Annotated[
        str | None, Option(metavar="FILE", help="A tracker's boxes for one video, in MOT's format.")
    ] = None,
    keypoints: Annotated[
        str | None, Option(metavar="FOLDER", help="Poses, as one TRACKLET.json for each tracklet.")
    ] = None,
    segment: Annotated[bool, Option(help="Make masks for tracklets that have none.")] = True,
    segmenter: Annotated[
        str | None,
        Option(
            metavar="NAME", help="A SAM 2 model on the hub, or its folder.  [default: 2.1 tiny]"
        ),
    ] = None,
    device: DeviceChoice = "auto",
    seed: Annotated[int, Option(help="Draws the test people, if the source has no splits.")] = 0,
    append: Annotated[bool, Option("--append", help="Add to a dataset that exists.")] = False,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Turn footage into a dataset of Parquet shards. Run it again to resume."""
    _run("prepare", display.show_summary, **locals())


@app.command(epilog="Example: gaitfuse inspect datasets/walkers")
def inspect(
    dataset: DatasetPath,
    sheet: Annotated[
        str | None, Option(metavar="FILE.png", help="The contact sheet.  [default: in storage]")
    ] = None,
    worst: Annotated[bool, Option("--worst", help="Draw the lowest in quality.")] = False,
    overwrite: Overwrite = False,
    storage: Storage = None,
    as_json: Json = False,
) -> None:
    """Count a dataset's splits and draw a contact sheet."""
    _run("inspect", display.show_summary, **locals())


@app.command(epilog="Example: gaitfuse train fusion --data datasets/walkers --register reid seed=1")
def train(
    recipe: Annotated[
        str,
        Argument(
            metavar="RECIPE",
            help="fusion, mie, mtla, appearance or gaitset, also as NAME-small; or a YAML file.",
        ),
    ],
    data: Annotated[
        list[str], Option(metavar="DATASET", help="Made by `prepare`. May be repeated.")
    ],
    overrides: Annotated[
        list[str],
        Argument(metavar="[KEY=VALUE]...", help="Changes to the recipe.", show_default=False),
    ] = [],  # noqa: B006
    protocol: Protocol = None,
    split: Split = None,
    name: Annotated[str | None, Option(help="The run's name.  [default: a new one]")] = None,
    workers: Annotated[
        int | None, Option(min=1, help="How many.  [default: one for each GPU, or one on CPU]")
    ] = None,
    device: DeviceChoice = "auto",
    register: Annotated[
        str | None, Option(metavar="NAME", help="Add the model to the registry under this name.")
    ] = None,
    pictures: Annotated[bool, Option(help="Show people in the report of --split all.")] = True,
    storage: Storage = None,
    as_json: Json = False,
) -> None:
    """Train a model on Ray and track the run in MLflow. --split all trains and scores ten."""
    arguments = {key: value for key, value in locals().items() if key not in ("split", "pictures")}
    if split == "all":
        _run("train_splits", display.show_splits, pictures=pictures, **arguments)
    else:
        _run("train", display.show_training, split=split, **arguments)


@app.command(epilog="Example: gaitfuse evaluate models:/reid/1 --data datasets/walkers")
def evaluate(
    model: Model,
    data: Data,
    protocol: Protocol = None,
    split: Split = None,
    all_clips: AllClips = None,
    flip: Flip = None,
    rerank: Rerank = None,
    remove_camera_mean: CameraMean = None,
    precision: Precision = "auto",
    report: Annotated[
        str | None, Option(metavar="FILE.html", help="The report.  [default: in storage]")
    ] = None,
    pictures: Pictures = True,
    overwrite: Overwrite = False,
    storage: Storage = None,
    as_json: Json = False,
) -> None:
    """Score a model on a dataset's test people, and write a report. Options default to its own."""
    _run("evaluate", display.show_scores, **locals())


@app.command(
    epilog="Example: gaitfuse embed models:/reid/1 --data datasets/walkers --out e.parquet"
)
def embed(
    model: Model,
    data: Data,
    out: Annotated[str, Option(metavar="FILE.parquet", help="The table to write.")],
    protocol: Protocol = None,
    splits: Annotated[
        list[str],
        Option(
            "--split", metavar="NAME", help="Only this split. May be repeated.", show_default=False
        ),
    ] = [],  # noqa: B006
    all_clips: AllClips = None,
    flip: Flip = None,
    precision: Precision = "auto",
    overwrite: Overwrite = False,
    storage: Storage = None,
    as_json: Json = False,
) -> None:
    """Write one embedding for each tracklet of a dataset."""
    _run("embed", display.show_embedding, **locals())


@app.command(epilog="Example: gaitfuse score e.parquet")
def score(
    table: Annotated[str, Argument(metavar="FILE.parquet", help="From `embed`, or another tool.")],
    protocol: Protocol = None,
    rerank: Rerank = None,
    remove_camera_mean: CameraMean = None,
    as_json: Json = False,
) -> None:
    """Score an embedding table."""
    _run("score", display.show_scores, **locals())


def _run(job: str, show: Callable[[Any], None], /, as_json: bool, **arguments: Any) -> None:
    """Calls the function `job` of the module `jobs.<job>`, whose parameters are the command's."""
    try:
        with redirect_stdout(sys.stderr):  # whatever a library prints is not the result
            result = getattr(import_module(f"jobs.{job}"), job)(**arguments)
    except (InputError, ClusterError, OSError, Diverged) as error:
        note(f"Error: {error}")
        raise typer.Exit(1 if isinstance(error, Diverged) else 2) from None
    except KeyboardInterrupt:
        note("Interrupted.")
        raise typer.Exit(130) from None
    if as_json:
        print(json.dumps(asdict(result)))
    else:
        show(result)


def main() -> None:
    app()
