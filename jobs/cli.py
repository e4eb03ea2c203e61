"""The command line. Each command imports its job when it runs, so that --help is quick."""

import json
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from dataclasses import asdict
from importlib import import_module
from io import TextIOWrapper
from typing import Annotated, Any, Literal, cast

import typer
from typer import Argument, Option

from cluster.errors import ClusterError
from data_prep.errors import InputError, RunFailed
from jobs import display
from jobs.cli_options import (
    Address,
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
    JobId,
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
from jobs.console import note

app = typer.Typer(
    help="Train video person re-identification models that fuse appearance with gait.",
    epilog="Start with: gaitfuse demo",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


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
    terms: Terms = None,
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
    workers: EmbeddingWorkers = None,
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
    _run("tune", display.show_study, **locals())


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
    _run("register", display.show_registration, **locals())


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
    _run("promote", display.show_promotion, **locals())


@app.command(epilog="Example: gaitfuse export models:/reid@champion --out reid --format onnx")
def export(
    model: Model,
    out: Annotated[str, Option(metavar="FOLDER", help="A new folder.")],
    format: Annotated[Literal["safetensors", "onnx"], Option()] = "safetensors",
    storage: Storage = None,
    as_json: Json = False,
) -> None:
    """Write a model as a folder that needs no registry."""
    _run("export", display.show_export, **locals())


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
    _run("search", display.show_search, **locals())


@app.command(
    epilog="Example: gaitfuse submit --address http://localhost:8265 -- train fusion --data "
    "s3://bucket/walkers --name first"
)
def submit(
    command: Annotated[
        list[str], Argument(metavar="-- COMMAND...", help="What you would type after `gaitfuse`.")
    ],
    address: Address = None,
    wait: Annotated[bool, Option(help="Show its log, and exit with its status.")] = True,
    as_json: Json = False,
) -> None:
    """Run a command on a Ray cluster, with this code and your recipe files."""
    _run("submit", display.show_job, **locals())


@app.command(epilog="Example: gaitfuse status --address http://localhost:8265")
def status(
    job: Annotated[str | None, Argument(metavar="[JOB]", help="[default: all of them]")] = None,
    address: Address = None,
    as_json: Json = False,
) -> None:
    """Show the state of submitted jobs."""
    _run("status", display.show_status, **locals())


@app.command(epilog="Example: gaitfuse logs train-20270102-153000-1a2b --follow")
def logs(
    job: JobId,
    address: Address = None,
    follow: Annotated[
        bool, Option("--follow", help="Go on until it ends, and exit with its status.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Show what a submitted job has printed."""
    _run("logs", display.show_job if follow else display.show_logs, **locals())


@app.command(epilog="Example: gaitfuse stop train-20270102-153000-1a2b")
def stop(job: JobId, address: Address = None, as_json: Json = False) -> None:
    """End a submitted job. The same command, with the same --name, resumes it."""
    _run("stop", display.show_status, **locals())


@app.command(epilog="Example: gaitfuse submit -- doctor --data s3://bucket/walkers --workers 8")
def doctor(
    data: Datasets = [],  # noqa: B006
    workers: Annotated[int, Option(min=1, help="How many must fit.")] = 1,
    device: DeviceChoice = "auto",
    storage: Storage = None,
    as_json: Json = False,
) -> None:
    """Check that every node has the same versions, and reaches data, storage and tracker."""
    _run("doctor", display.show_checks, **locals())


@contextmanager
def explained() -> Iterator[None]:
    """Ends the process without a traceback, after a failure that is not the program's own."""
    try:
        yield
    except (InputError, ClusterError, OSError, RunFailed) as error:
        note(f"Error: {error}")
        sys.exit(1 if isinstance(error, RunFailed) else 2)
    except KeyboardInterrupt:
        note("Interrupted.")
        sys.exit(130)


def _run(name: str, show: Callable[[Any], None], /, as_json: bool, **arguments: Any) -> None:
    """Calls the function `name` of the module `jobs.<name>`, whose parameters are the command's."""
    with explained(), redirect_stdout(sys.stderr):  # whatever a library prints is not the result
        result = getattr(import_module(f"jobs.{name}"), name)(**arguments)
    if as_json:
        print(json.dumps(asdict(result)))
    else:
        show(result)
    raise typer.Exit(getattr(result, "exit_code", None) or 0)


def main() -> None:
    cast(TextIOWrapper, sys.stdout).reconfigure(errors="backslashreplace")  # names, in any locale
    app()
