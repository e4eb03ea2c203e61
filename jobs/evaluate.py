"""`gaitfuse evaluate`: a model's scores on a dataset's test people, and a report on them."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from cluster.workers import Workers
from data_prep.dataset import Dataset
from data_prep.errors import InputError, first_line
from data_prep.labels import TEST_SPLITS, UNLABELLED
from data_prep.storage import Location, output_file, write_whole
from jobs.console import note
from jobs.divisions import Split, choose_divisions, divided, division_key
from jobs.embedding import embedded_blocks, embedding_session
from jobs.model_source import load_model
from jobs.preflight import Needs
from jobs.report import Evaluation, render_report
from jobs.selection import note_unlabelled_training, seen_test_people, usable
from jobs.workspace import stamp, storage_folder
from reid_models.precision import Precision
from reid_models.protocols import PROTOCOLS, Division, TestOptions, refuse_seen_people
from reid_models.ranking import Ranking
from reid_models.saved_model import SavedModel
from reid_models.scores import Scores

if TYPE_CHECKING:
    from jobs.tracking import Run


def evaluate(
    model: str | Path,
    data: str | Path,
    *,
    protocol: str | None = None,
    split: Split = None,
    all_clips: bool | None = None,
    flip: bool | None = None,
    rerank: bool | None = None,
    remove_camera_mean: bool | None = None,
    precision: Precision = "auto",
    workers: int | None = None,
    report: str | Path | None = None,
    pictures: bool = True,
    overwrite: bool = False,
    storage: str | Path | None = None,
) -> Scores:
    """What is left at None is as the model was trained. A tracked run gets scores and report."""
    path = output_file(report, overwrite) if report else None
    dataset, root = Dataset(data), storage_folder(storage)
    found = load_model(model, root)
    description = found.model.description
    trained = description.divisions.get(division_key(dataset))
    divisions = choose_divisions(dataset, protocol, split, trained)
    options = description.test.changed(
        all_clips=all_clips, flip=flip, rerank=rerank, remove_camera_mean=remove_camera_mean
    )
    with dataset.in_use():
        with embedding_session(workers, Needs([dataset.path])) as pool:
            name, chosen = str(model), found.model
            evaluation = examine(name, chosen, dataset, divisions, options, precision, pool)
        path = path or report_path(root, evaluation)
        return publish(evaluation, found.run, description.step, path, pictures)


def examine(
    name: str,
    model: SavedModel,
    dataset: Dataset,
    divisions: list[Division],
    options: TestOptions,
    precision: Precision,
    workers: Workers | None = None,
) -> Evaluation:
    """Embeds each tracklet once, however many of the splits test it."""
    description, parts = model.description, [divided(dataset, each) for each in divisions]
    trained = description.divisions.get(division_key(dataset))
    for part in parts:
        refuse_seen_people(seen_test_people(part, description), trained)
    note_unlabelled_training(dataset, description)
    asked = sorted({i for part in parts for i in part.in_splits(*TEST_SPLITS)})
    if not asked and dataset.in_splits(UNLABELLED):
        raise InputError(
            f"{dataset.name} has no test people, since its tracks are unlabelled. Say who they "
            "show in a people.csv, and prepare it again."
        )
    tracklets = usable(dataset, asked, description.reader, "test")
    protocol = PROTOCOLS[divisions[0].protocol]
    rankings = [Ranking([part.labels[i] for i in tracklets], protocol) for part in parts]
    blocks = embedded_blocks(model, dataset, tracklets, options, precision, workers)
    embeddings = np.concatenate([embeddings for _, embeddings in blocks])
    return Evaluation(
        model=name,
        recipe=description.model.name,
        sees_frames=description.reader.inputs.frames,
        trained_here=bool(trained) or description.dataset_fingerprint == dataset.fingerprint,
        dataset=dataset,
        splits=[each.split for each in divisions if each.split is not None],
        outcomes=[ranking.outcome(embeddings, options, detail=True) for ranking in rankings],
        left_out=len(asked) - len(tracklets),
    )


def publish(
    evaluation: Evaluation,
    run: Run | None,
    step: int,
    report: Location | None = None,
    pictures: bool = True,
) -> Scores:
    """Logs the scores to `run`, and with them a report if there is a file to write it to."""
    scores, parts = evaluation.scores, _name_parts(evaluation)
    if run:
        figures = scores.metrics() | {
            f"{condition}/{name}": value
            for condition, each in scores.conditions.items()
            for name, value in each.metrics().items()
        }
        run.log_metrics(step, {"/".join(["test", *parts, k]): v for k, v in figures.items()})
    if report is None:
        return scores
    page = render_report(evaluation, pictures)
    if run:
        run.log_text(page, f"reports/{'-'.join(parts)}.html")
    try:
        write_whole(report, page)
    except (InputError, OSError) as error:  # no reason to lose the scores
        note(f"Cannot write the report {report}: {first_line(error)}. Name a file with --report.")
        return scores
    return replace(scores, report=str(report))


def report_path(storage: Location, evaluation: Evaluation) -> Location:
    return storage / "reports" / f"{stamp()}-{evaluation.scores.protocol}.html"


def _name_parts(evaluation: Evaluation) -> list[str]:
    """Scores on other data, or with other options, must not pass for the same metric."""
    split = [f"split-{n}" for n in evaluation.splits if len(evaluation.splits) == 1]
    scores = evaluation.scores
    return [evaluation.dataset.fingerprint[:8], scores.protocol, *split, *scores.options]
