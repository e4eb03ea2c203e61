"""Each command's result, for people to read."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from rich.console import Console
from rich.table import Table

if TYPE_CHECKING:
    from jobs.demo import DemoResult
    from jobs.embed import EmbedResult
    from jobs.inspect import Summary
    from jobs.train import TrainResult
    from reid_models.protocols import Scores

SKIPPED_SHOWN = 5

out = Console(markup=False, emoji=False, highlight=False, soft_wrap=True)


def show_summary(summary: "Summary") -> None:
    out.print(
        f"{summary.dataset}: {summary.tracklets:,} tracklets, {summary.frames:,} frames, "
        f"{summary.people:,} people"
    )
    header = ["split", "people", "cameras", "tracklets", "frames", "with frames", "with masks"]
    _table(
        header,
        (
            [split, *(f"{n:,}" for n in vars(counts).values())]
            for split, counts in summary.splits.items()
        ),
    )
    if summary.skipped:
        out.print(f"Skipped {summary.skipped:,}; manifest.json lists all of them:")
        for path, reason in list(summary.skipped_files.items())[:SKIPPED_SHOWN]:
            out.print(f"  {path}: {reason}")
    if summary.contact_sheet:
        out.print(f"Contact sheet: {summary.contact_sheet}")


def show_training(result: "TrainResult") -> None:
    out.print(
        f"Trained {result.steps:,} steps at {result.tracklets_per_second:,.1f} tracklets/s, "
        f"waiting {result.data_wait:.1%} of that time for data."
    )
    if result.validation:
        score = 100 * result.validation["mAP"]
        out.print(f"Kept step {result.best_step}, which had the best validation mAP, {score:.1f}.")
    out.print(f"Model:  {result.model}\nMLflow: {result.mlflow_ui}")


def show_scores(scores: "Scores") -> None:
    out.print(
        f"{scores.protocol}: {scores.queries:,} queries against {scores.gallery:,} tracklets; "
        f"test-time options: {', '.join(scores.options) or 'none'}"
    )
    metrics = scores.metrics()
    _table(list(metrics), [[f"{100 * value:.2f}" for value in metrics.values()]])
    if scores.skipped_queries:
        out.print(
            f"Skipped {scores.skipped_queries:,} queries that have no match on another camera."
        )
    if scores.left_out:
        out.print(f"Left out {scores.left_out:,} test tracklets that the model cannot take.")


def show_embedding(result: "EmbedResult") -> None:
    out.print(
        f"Wrote {result.tracklets:,} embeddings of {result.dimensions:,} numbers to {result.out}; "
        f"test-time options: {', '.join(result.options) or 'none'}"
    )


def show_demo(result: "DemoResult") -> None:
    show_summary(result.dataset)
    start = "pretrained" if result.pretrained else "random"
    out.print(f"\nScores on rendered walkers, from {start} weights. Real footage is far harder.")
    show_scores(result.scores)
    out.print()
    show_training(result.training)


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    table = Table(box=None, pad_edge=False)
    for title in header:
        table.add_column(title, justify="left" if title == "split" else "right")
    for row in rows:
        table.add_row(*row)
    out.print(table)
