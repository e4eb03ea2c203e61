"""The command line. Each command imports its job when it runs, so that --help is quick."""

import atexit
import gc
import os
import sys
from io import TextIOWrapper
from typing import Annotated, Literal, cast

import typer
from typer import Argument, Option

from jobs import cli_cluster, display
from jobs.cli_options import (
    AllClips,
    CameraMean,
    Data,
    DatasetPath,
    Datasets,
    DeviceChoice,
    ElasticWorkers,
    EmbeddingWorkers,
    Flip,
    Init,
    Json,
    Model,
    Overrides,
    Overwrite,
    Pictures,
    Precision,
    Protocol,
    Register,
    Rerank,
    Split,
    Storage,
    Terms,
    ValidationData,
)
from jobs.cli_running import run_job

app = typer.Typer(
    help="Train video person re-identification models that fuse appearance with gait.",
    epilog="Start with: gaitfuse demo",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


@app.command(epilog="Example: gaitfuse demo")
def demo(
    storage: Annotated[
        str | None,
        Option(
            metavar="FOLDER", help="A local one.  [default: GAITFUSE_STORAGE, or gaitfuse-runs]"
        ),
    ] = None,
    as_json: Json = False,
) -> None:
    """Run the whole job on rendered walkers, with two workers."""
    run_job("demo", display.show_demo, **locals())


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
    terms: Terms = None,
    seed: Annotated[int, Option(help="Draws the test people, if the source has no splits.")] = 0,
    append: Annotated[bool, Option("--append", help="Add to a dataset that exists.")] = False,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Turn footage into a dataset of Parquet shards. Run it again to resume."""
    run_job("prepare", display.show_summary, **locals())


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
    run_job("inspect", display.show_summary, **locals())


@app.command(epilog="Example: gaitfuse train fusion --data datasets/walkers --register reid seed=1")
def train(
    recipe: Annotated[
        str,
        Argument(
            metavar="RECIPE",
            help="fusion, mie, mtla, appearance or gaitset, also as NAME-small; or a YAML file.",
        ),
    ],
    data: Datasets,
    overrides: Overrides = [],  # noqa: B006
    protocol: Protocol = None,
    split: Split = None,
    init: Init = None,
    name: Annotated[str | None, Option(help="The same name resumes.  [default: a new one]")] = None,
    workers: ElasticWorkers = None,
    device: DeviceChoice = "auto",
    register: Register = None,
    pictures: Annotated[bool, Option(help="Show people in the report of --split all.")] = True,
    storage: Storage = None,
    as_json: Json = False,
) -> None:
    """Train a model on Ray and track the run in MLflow. --split all trains and scores ten."""
    arguments = {key: value for key, value in locals().items() if key not in ("split", "pictures")}
    if split == "all":
        run_job("train_splits", display.show_splits, pictures=pictures, **arguments)
    else:
        run_job("train", display.show_training, split=split, **arguments)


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
    workers: EmbeddingWorkers = None,
    report: Annotated[
        str | None, Option(metavar="FILE.html", help="The report.  [default: in storage]")
    ] = None,
    pictures: Pictures = True,
    overwrite: Overwrite = False,
    storage: Storage = None,
    as_json: Json = False,
) -> None:
    """Score a model on a dataset's test people, and write a report. Options default to its own."""
    run_job("evaluate", display.show_scores, **locals())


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
    workers: EmbeddingWorkers = None,
    overwrite: Overwrite = False,
    storage: Storage = None,
    as_json: Json = False,
) -> None:
    """Write one embedding for each tracklet of a dataset."""
    run_job("embed", display.show_embedding, **locals())


@app.command(epilog="Example: gaitfuse score e.parquet")
def score(
    table: Annotated[str, Argument(metavar="FILE.parquet", help="From `embed`, or another tool.")],
    protocol: Protocol = None,
    rerank: Rerank = None,
    remove_camera_mean: CameraMean = None,
    as_json: Json = False,
) -> None:
    """Score an embedding table."""
    run_job("score", display.show_scores, **locals())


@app.command(
    epilog="Example: gaitfuse tune mie-small --data datasets/walkers --name first --trials 8"
)
def tune(
    study: Annotated[
        str,
        Argument(
            metavar="STUDY",
            help="A search: fusion, mie or mtla. A grid: mie-integration, -partitions, -attention "
            "or -placement; mtla-ablation, -length or -depth. Each also as NAME-small. Or a file.",
        ),
    ],
    data: Datasets,
    overrides: Overrides = [],  # noqa: B006
    protocol: Protocol = None,
    split: Split = None,
    init: Init = None,
    name: Annotated[str | None, Option(help="The same name resumes.  [default: a new one]")] = None,
    trials: Annotated[
        int | None, Option(min=1, help="How many in all.  [default: the study's]")
    ] = None,
    minutes: Annotated[
        float | None, Option(min=0.01, help="Start no trial after this long.")
    ] = None,
    seeds: Annotated[
        int, Option(min=1, max=100, help="How often a grid repeats each variant.")
    ] = 1,
    workers: Annotated[int, Option(min=1, help="For each trial.")] = 1,
    parallel: Annotated[
        int | None, Option(min=1, help="Trials at once.  [default: as many as fit]")
    ] = None,
    device: DeviceChoice = "auto",
    refit: Annotated[
        bool, Option("--refit", help="Train the best recipe again, on all training people.")
    ] = False,
    register: Register = None,
    storage: Storage = None,
    as_json: Json = False,
) -> None:
    """Search for the best recipe on validation people, or compare a grid of variants."""
    run_job("tune", display.show_study, **locals())


@app.command(epilog="Example: gaitfuse register my-run reid")
def register(
    run: Annotated[str, Argument(metavar="RUN", help="A finished run's name or id.")],
    name: Annotated[str, Argument(metavar="NAME", help="The model's name in the registry.")],
    data: ValidationData = [],  # noqa: B006
    terms: Terms = None,
    storage: Storage = None,
    as_json: Json = False,
) -> None:
    """Add a run's model to the registry, with a model card."""
    run_job("register", display.show_registration, **locals())


@app.command(epilog="Example: gaitfuse promote reid 2 --alias champion")
def promote(
    name: Annotated[str, Argument(metavar="NAME", help="A registered model.")],
    version: Annotated[int, Argument(metavar="VERSION", min=1)],
    alias: Annotated[str, Option(help="The alias to move.")] = "champion",
    data: ValidationData = [],  # noqa: B006
    force: Annotated[bool, Option("--force", help="Move it whatever the comparison says.")] = False,
    storage: Storage = None,
    as_json: Json = False,
) -> None:
    """Move an alias to a version, if it validates no worse than the alias's holder."""
    run_job("promote", display.show_promotion, **locals())


@app.command(epilog="Example: gaitfuse export models:/reid@champion --out reid --format onnx")
def export(
    model: Model,
    out: Annotated[str, Option(metavar="FOLDER", help="A new folder.")],
    format: Annotated[Literal["safetensors", "onnx"], Option()] = "safetensors",
    storage: Storage = None,
    as_json: Json = False,
) -> None:
    """Write a model as a folder that needs no registry."""
    run_job("export", display.show_export, **locals())


@app.command(epilog="Example: gaitfuse search models:/reid/1 --gallery e.parquet crops/17")
def search(
    model: Model,
    query: Annotated[
        str,
        Argument(
            metavar="QUERY", help="One tracklet's crops, or a folder with frames/ and masks/."
        ),
    ],
    gallery: Annotated[str, Option(metavar="FILE.parquet", help="From `embed`, with this model.")],
    masks: Annotated[
        str | None, Option(metavar="FOLDER", help="The query's.  [default: segmented]")
    ] = None,
    top: Annotated[int, Option(min=1, help="How many answers.")] = 10,
    data: Annotated[
        str | None, Option(metavar="DATASET", help="The gallery's, if it has moved since `embed`.")
    ] = None,
    picture: Annotated[
        str | None, Option(metavar="FILE.png", help="The result.  [default: in storage]")
    ] = None,
    overwrite: Overwrite = False,
    storage: Storage = None,
    as_json: Json = False,
) -> None:
    """Rank a gallery for one tracklet, and draw the result."""
    run_job("search", display.show_search, **locals())


app.add_typer(cli_cluster.app)


def main() -> None:
    cast(TextIOWrapper, sys.stdout).reconfigure(errors="backslashreplace")  # names, in any locale
    atexit.register(_leave_quickly)
    app()


def _leave_quickly() -> None:
    """Python would spend two seconds collecting PyTorch's modules."""
    gc.freeze()
    sys.stderr.flush()
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # Triton would list what is left as leaks
