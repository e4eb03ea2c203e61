"""Each command's result, for people to read."""

import time
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from rich.console import Console
from rich.table import Table

if TYPE_CHECKING:
    from jobs.demo import DemoResult
    from jobs.doctor import DoctorResult
    from jobs.embed import EmbedResult
    from jobs.export import ExportResult
    from jobs.inspect import Summary
    from jobs.logs import JobResult, Logs
    from jobs.promote import PromoteResult
    from jobs.register import RegisterResult
    from jobs.search import SearchResult
    from jobs.status import Status
    from jobs.train import TrainResult
    from jobs.train_splits import SplitsResult
    from jobs.tune import TuneResult
    from reid_models.metrics import Metrics
    from reid_models.scores import Scores

SKIPPED_SHOWN = 5
WORDS = {"split", "queries", "Variant", "person", "camera", "tracklet"}  # columns, aligned left
WORDS |= {"job", "state", "started", "command", "node"}

out = Console(markup=False, emoji=False, highlight=False, soft_wrap=True)


def show_summary(summary: Summary) -> None:
    out.print(
        f"{summary.dataset}: {summary.tracklets:,} tracklets, {summary.frames:,} frames, "
        f"{summary.people:,} people"
    )
    header = ["split", "people", "cameras", "tracklets", "frames"]
    header += ["with frames", "with masks", "with cycles"]
    _table(
        header,
        (
            [split, *(f"{n:,}" for n in vars(counts).values())]
            for split, counts in summary.splits.items()
        ),
    )
    default, *others = summary.protocols
    out.print(f"Protocol: {default}" + f" (also {', '.join(others)})" * bool(others))
    for note in summary.notes:
        out.print(note)
    if summary.skipped:
        out.print(f"Skipped {summary.skipped:,}; manifest.json lists all of them:")
        for path, reason in list(summary.skipped_files.items())[:SKIPPED_SHOWN]:
            out.print(f"  {path}: {reason}")
    if summary.contact_sheet:
        out.print(f"Contact sheet: {summary.contact_sheet}")


def show_training(result: TrainResult) -> None:
    out.print(
        f"Trained {result.steps:,} steps at {result.tracklets_per_second:,.1f} tracklets/s, "
        f"waiting {result.data_wait:.1%} of that time for data."
    )
    if result.validation:
        score = 100 * result.validation["mAP"]
        out.print(f"Kept step {result.best_step}, which had the best validation mAP, {score:.1f}.")
    out.print(f"Model:  {result.model}\nMLflow: {result.mlflow_ui}")


def show_scores(scores: Scores) -> None:
    out.print(
        f"{scores.protocol}: {scores.queries:,} queries against {scores.gallery:,} tracklets; "
        f"test-time options: {', '.join(scores.options) or 'none'}"
    )
    header = list(scores.metrics())
    if scores.conditions:
        _table(["queries", *header], [[k, *_points(v)] for k, v in scores.conditions.items()])
        for name, condition in scores.conditions.items():
            table = condition.rank1_by_difference
            out.print(
                f"{name}: rank 1 over the view differences has mean {100 * table.mean:.2f} and "
                f"variance {10_000 * table.variance:.2f}."
            )
    elif scores.splits:
        rows = scores.splits | ({"mean": scores} if len(scores.splits) > 1 else {})
        _table(["split", *header], [[name, *_points(each)] for name, each in rows.items()])
    else:
        _table(header, [_points(scores)])
    if scores.skipped_queries:
        out.print(f"Skipped {scores.skipped_queries:,} queries that have no match.")
    if scores.skipped_pairs:
        out.print(f"Skipped {scores.skipped_pairs:,} pairs of query and view that have no match.")
    if scores.left_out:
        out.print(
            f"Left out {scores.left_out:,} test tracklets that lack what the model needs, or fall "
            "under its data.min_quality."
        )
    if scores.report:
        out.print(f"Report: {scores.report}")


def show_splits(result: SplitsResult) -> None:
    show_scores(result.scores)
    out.print(
        f"Models: {result.runs[0].name} to {result.runs[-1].name}\nMLflow: {result.mlflow_ui}"
    )


def show_embedding(result: EmbedResult) -> None:
    out.print(
        f"Wrote {result.tracklets:,} embeddings of {result.dimensions:,} numbers to {result.out}; "
        f"test-time options: {', '.join(result.options) or 'none'}"
    )


def show_study(result: TuneResult) -> None:
    states = ", ".join(f"{count} {state}" for state, count in result.states.items() if count)
    out.print(f"Study {result.name}: {states}.")
    if best := result.best:
        from jobs.tuning.proposals import described

        out.print(
            f"Best is trial {best.number}, at {100 * best.score:.1f}: {described(best.params)}"
        )
        init = f" --init {best.init}" if best.init else ""
        out.print(f"{result.verdict}\nRecipe: {best.recipe}{init}\nModel:  {best.model}")
    elif result.variants:
        from jobs.tuning.reports import grid_table

        _table(*grid_table(result.variants))
    out.print(f"Report: {result.report}\nMLflow: {result.mlflow_ui}")


def show_registration(result: RegisterResult) -> None:
    from rich.markdown import Markdown

    out.print(Markdown(result.card_text, hyperlinks=False), soft_wrap=False)
    out.print(f"\nModel: {result.model}")


def show_promotion(result: PromoteResult) -> None:
    out.print(f"{result.model} is version {result.version}. {result.reason}")


def show_export(result: ExportResult) -> None:
    out.print(f"Wrote {', '.join(result.files)} to {result.out}")
    if result.onnx_difference is not None:
        out.print(
            f"ONNX Runtime agrees with PyTorch to {result.onnx_difference:.0e} on the sample."
        )


def show_search(result: SearchResult) -> None:
    rows = [
        [
            str(match.rank),
            f"{match.similarity:.3f}",
            f"{100 * match.false_accept_rate:g}%" if match.false_accept_rate else "",
            match.person,
            match.camera,
            match.tracklet,
        ]
        for match in result.matches
    ]
    _table(["rank", "similarity", "accepted at FAR", "person", "camera", "tracklet"], rows)
    out.print(f"The first {len(rows)} of {result.gallery:,} tracklets. Picture: {result.picture}")


def show_demo(result: DemoResult) -> None:
    show_summary(result.dataset)
    start = "pretrained" if result.pretrained else "random"
    out.print(f"\nScores on rendered walkers, from {start} weights. Real footage is far harder.")
    show_scores(result.scores)
    out.print()
    show_training(result.training)


def show_job(result: JobResult) -> None:
    print(result.job + "\n" if result.exit_code is None else result.output, end="")


def show_logs(result: Logs) -> None:
    print(result.log, end="")


def show_status(result: Status) -> None:
    rows = [
        [
            job.id,
            job.state + f" ({job.exit_code})" * (job.state == "failed"),
            time.strftime("%Y-%m-%d %H:%M", time.localtime(job.started)),
            job.command,
        ]
        for job in result.jobs
    ]
    _table(["job", "state", "started", "command"], rows)


def show_checks(result: DoctorResult) -> None:
    _table(["node", "CPUs", "GPUs"], [[str(n), str(n.cpus), str(n.gpus)] for n in result.nodes])
    out.print()
    for check in result.checks:
        verdict = "ok" if not check.problem else "FAILED" if check.is_fatal else "note"
        out.print(f"{verdict:7}{check.subject}")
        for line in check.problem.splitlines():
            out.print(f"{'':9}{line}")


def _points(metrics: Metrics) -> list[str]:
    return [f"{100 * value:.2f}" for value in metrics.metrics().values()]


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    table = Table(box=None, pad_edge=False)
    for title in header:
        table.add_column(title, justify="left" if title in WORDS else "right")
    for row in rows:
        table.add_row(*row)
    Console(width=1000, markup=False, emoji=False, highlight=False).print(table)  # never cut short
