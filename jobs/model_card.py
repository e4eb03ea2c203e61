"""The model card: what a registered version learned from, how it scores, and where to accept."""

from collections.abc import Mapping
from pathlib import Path

from pydantic import BaseModel

from cluster.workers import Workers
from data_prep.dataset import Tracklets
from data_prep.storage import write_whole
from jobs.console import note
from jobs.markup import markdown, markdown_table
from jobs.validation_set import NoValidationSet, validate, validation_set
from reid_models.model_files import CARD, CARD_PAGE
from reid_models.saved_model import DataUse, SavedModel, weights_sha256
from reid_models.thresholds import Threshold, thresholds

FORMAT_VERSION = 1


class Validation(BaseModel):
    dataset_fingerprint: str
    people: int
    tracklets: int
    options: list[str]
    scores: dict[str, float]
    thresholds: list[Threshold]


class ModelCard(BaseModel):
    format_version: int = FORMAT_VERSION
    model: str
    weights_sha256: str
    dataset_fingerprint: str
    protocols: list[str]
    training_people: int
    training_data: list[DataUse]  # its ancestors' too
    parent: str | None
    segmenter: str | None
    validation: Validation | None
    why_no_validation: str | None
    test_scores: dict[str, float]  # that `evaluate` had logged by then

    def as_markdown(self) -> str:
        facts = {
            "Weights, SHA-256": self.weights_sha256,
            "Dataset fingerprint": self.dataset_fingerprint,
            "Protocol": ", ".join(self.protocols) or "cross-camera",
            "People trained on": str(self.training_people),
            "Fine-tuned from": self.parent,
            "Segmenter, where masks are missing": self.segmenter,
        }
        parts = [f"# gaitfuse model: {self.model}"]
        parts += ["\n".join(f"- {name}: {markdown(fact)}" for name, fact in facts.items() if fact)]
        parts += ["## Training data and its terms of use"]
        terms = [
            [
                use.name + " (an ancestor's)" * use.is_inherited,
                use.fingerprint[:16],
                use.terms or "Not stated",
            ]
            for use in self.training_data
        ]
        parts += [markdown_table(["Dataset", "Fingerprint", "Terms"], terms)]
        parts += [
            "The model is derived from biometric data. Pretrained weights have their own terms."
        ]
        parts += ["## Validation and match thresholds", *self._validation()]
        if self.test_scores:
            rows = [[name, f"{100 * value:.1f}"] for name, value in self.test_scores.items()]
            parts += [
                "## Test scores",
                markdown_table(["Data, protocol, options", "Percent"], rows),
            ]
        return "\n\n".join(parts) + "\n"

    def _validation(self) -> list[str]:
        if not (found := self.validation):
            return [f"None were measured. {markdown(self.why_no_validation or '')}"]
        rows = [
            [f"{100 * t.false_accept_rate:g}%", f"{t.similarity:.4f}", f"{t.true_accept_rate:.1%}"]
            for t in found.thresholds
        ]
        return [
            f"On {found.tracklets:,} tracklets of {found.people:,} people who were not trained on, "
            f"mAP is {found.scores['mAP']:.1%} and rank 1 is {found.scores['rank1']:.1%}. "
            "If these people chose the checkpoint, both read high.",
            markdown_table(["False accepts", "Cosine similarity above", "True accepts"], rows)
            if rows
            else "They are too few to measure a threshold.",
            "The rates are per pair of tracklets, and hold only for footage like this.",
        ]


def write_card(
    folder: Path,
    dataset: Tracklets,
    metrics: Mapping[str, float] = {},
    terms: str | None = None,
    workers: Workers | None = None,
) -> ModelCard:
    """Into the model's `folder`. `terms` stands for those that its datasets did not state."""
    model, validation, reason = SavedModel.load(folder), None, None
    description = model.description
    try:
        tracklets = validation_set(dataset, {"The model": description})
    except NoValidationSet as error:
        reason = str(error)
        note(f"The model card has no match thresholds. {reason}")
    else:
        scores, embeddings = validate(model, dataset, tracklets, workers)
        labels = [dataset.labels[i] for i in tracklets]
        validation = Validation(
            dataset_fingerprint=dataset.fingerprint,
            people=len({label.person for label in labels}),
            tracklets=len(tracklets),
            options=scores.options,
            scores=scores.metrics(),
            thresholds=thresholds(labels, embeddings),
        )
    if terms and not any(use.lacks_terms for use in description.uses()):
        note("--terms has no effect, since `prepare` stated those of all the model's own data.")
    uses = [
        use.model_copy(update={"terms": terms}) if terms and use.lacks_terms else use
        for use in description.uses()
    ]
    card = ModelCard(
        model=description.model.name,
        weights_sha256=weights_sha256(folder),
        dataset_fingerprint=description.dataset_fingerprint,
        protocols=[*map(str, description.divisions.values())],
        training_people=len(description.trained_on),
        training_data=uses,
        parent=description.parent,
        segmenter=description.segmenter,
        validation=validation,
        why_no_validation=reason,
        test_scores={
            name.removeprefix("test/"): value
            for name, value in sorted(metrics.items())
            if name.startswith("test/") and name.endswith(("/mAP", "/rank1"))
        },
    )
    write_whole(folder / CARD, card.model_dump_json(indent=1))
    write_whole(folder / CARD_PAGE, card.as_markdown())
    return card
