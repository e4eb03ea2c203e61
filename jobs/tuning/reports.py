"""What a study ends in: a report on a search, or the tables and the plot of a grid."""

import base64
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean, stdev

from jobs.markup import csv_table, latex_table, markdown_table, page
from jobs.tuning import plots
from jobs.tuning.ledger import Ledger, Trial
from jobs.tuning.proposals import described
from jobs.tuning.sampler import Sampler
from jobs.tuning.study import Study
from reid_models.intervals import Lead, lead
from reid_models.scores import Scores

type Files = dict[str, bytes]  # by name

REPORT = "report.html"
COLUMNS = {"mAP": "mAP", "rank1": "Rank 1", "rank5": "Rank 5", "rank20": "Rank 20"}
FEW_TRIALS = 20


@dataclass(frozen=True)
class VariantRow:
    variant: str
    seeds: int  # that finished
    means: dict[str, float]
    deviations: dict[str, float]  # over seeds; empty with one
    lead: Lead | None  # in mAP over the first variant


def verdict(ledger: Ledger) -> str:
    """Whether the search found anything, person by person."""
    if not (best := ledger.best()):
        return "No trial finished."
    leads, untuned = _leads(ledger, best), ledger.trials[0]
    if best is untuned:
        sentences = ["No trial beat the untuned recipe."]
    elif untuned.state != "finished":
        sentences = ["The untuned recipe failed, so there is nothing to hold the best against."]
    else:
        sentences = [
            f"Over {len(best.mAP_by_person)} validation people, the best trial's lead in mAP over "
            f"the untuned recipe is {leads[0]}."
        ]
    if leads:
        close = sum(each.is_within_noise for each in leads.values())
        sentences += [f"Of the {len(leads)} other finished trials, {close} are within noise of it."]
    return " ".join(sentences)


def search_report(name: str, study: Study, ledger: Ledger, sampler: Sampler) -> Files:
    best, axes = ledger.best(), {key: each.log for key, each in study.vary.items()}
    html = page(
        "search.html",
        name=name,
        study=study,
        ledger=ledger,
        best=best,
        verdict=verdict(ledger),
        leads=_leads(ledger, best) if best else {},
        importance=sampler.importance(ledger),
        is_rough=len(ledger.trials) < FEW_TRIALS,
        curves=_inline(plots.trial_curves(ledger.trials, best, study.objective)),
        by_value=_inline(plots.scores_by_value(ledger.trials, axes, study.objective)),
        described=described,
    )
    return {REPORT: html.encode()}


def variant_rows(study: Study, ledger: Ledger) -> list[VariantRow]:
    runs, rows = _complete_runs(study, ledger), []
    by_person = {
        name: _mean_of(s.mAP_by_person for run in each for s in run) for name, each in runs.items()
    }
    first = next(iter(study.variants))
    for name in study.variants:
        if not (seeds := runs.get(name)):
            rows.append(VariantRow(name, 0, {}, {}, None))
            continue
        values = {metric: _by_seed(seeds, metric) for metric in COLUMNS}
        rows.append(
            VariantRow(
                name,
                len(seeds),
                {metric: fmean(each) for metric, each in values.items()},
                {metric: stdev(each) for metric, each in values.items() if len(each) > 1},
                lead(by_person[name], by_person[first])
                if name != first and first in runs
                else None,
            )
        )
    return rows


def grid_table(rows: Sequence[VariantRow]) -> tuple[list[str], list[list[str]]]:
    def cell(row: VariantRow, metric: str) -> str:
        if not row.seeds:
            return "none"
        spread = f" ± {100 * row.deviations[metric]:.1f}" if row.deviations else ""
        return f"{100 * row.means[metric]:.1f}{spread}"

    header = ["Variant", "Seeds", *COLUMNS.values(), "Lead in mAP (95% interval)"]
    return header, [
        [row.variant, str(row.seeds), *(cell(row, m) for m in COLUMNS), str(row.lead or "")]
        for row in rows
    ]


def grid_report(name: str, study: Study, ledger: Ledger) -> Files:
    rows, runs = variant_rows(study, ledger), _complete_runs(study, ledger)
    header, cells = grid_table(rows)
    numbers: list[list[str | float | None]] = [
        [
            row.variant,
            row.seeds,
            *(each.get(metric) for metric in COLUMNS for each in (row.means, row.deviations)),
            *(vars(row.lead).values() if row.lead else [None] * 3),
        ]
        for row in rows
    ]
    names = ["variant", "seeds", *(f"{m}{end}" for m in COLUMNS for end in ("", "_sd"))]
    plot = _grid_plot(runs) if runs else b""
    example = next((trial.test for trial in ledger.trials if trial.test), None)
    html = page(
        "grid.html",
        name=name,
        study=study,
        ledger=ledger,
        header=header,
        cells=cells,
        plot=_inline(plot) if plot else None,
        example=example,
    )
    return {
        REPORT: html.encode(),
        "table.md": f"{markdown_table(header, cells)}\n".encode(),
        "table.csv": csv_table([*names, "lead", "lead_low", "lead_high"], numbers).encode(),
        "table.tex": f"{latex_table(header, cells)}\n".encode(),
    } | ({"plot.png": plot} if plot else {})


def _grid_plot(runs: Mapping[str, list[list[Scores]]]) -> bytes:
    def for_each(figure: Callable[[list[list[Scores]], str], object]) -> dict:
        return {
            COLUMNS[m]: {name: figure(seeds, m) for name, seeds in runs.items()}
            for m in ("rank1", "mAP")
        }

    def by_difference(seeds: list[list[Scores]], metric: str) -> dict[str, float]:
        headlines = (next(iter(scores.conditions.values())) for run in seeds for scores in run)
        return _mean_of(getattr(each, f"{metric}_by_difference").values for each in headlines)

    if next(iter(runs.values()))[0][0].conditions:
        return plots.variants_by_difference(for_each(by_difference))
    return plots.variant_scores(for_each(_by_seed))


def _complete_runs(study: Study, ledger: Ledger) -> dict[str, list[list[Scores]]]:
    """By variant and seed, the scores of each split. A seed that lacks a split is left out."""
    found: dict[str | None, dict[int | None, list[Scores]]] = defaultdict(lambda: defaultdict(list))
    for trial in ledger.trials:
        if trial.test:
            found[trial.variant][trial.seed].append(trial.test)
    splits = len(ledger.identity["--split"])
    runs = {
        name: [run for run in found[name].values() if len(run) == splits] for name in study.variants
    }
    return {name: seeds for name, seeds in runs.items() if seeds}


def _by_seed(seeds: list[list[Scores]], metric: str) -> list[float]:
    return [fmean(getattr(scores, metric) for scores in run) for run in seeds]


def _mean_of(tables: Iterable[Mapping[str, float]]) -> dict[str, float]:
    values = defaultdict(list)
    for table in tables:
        for key, value in table.items():
            values[key].append(value)
    return {key: fmean(each) for key, each in values.items()}


def _leads(ledger: Ledger, best: Trial) -> dict[int, Lead]:
    others = [trial for trial in ledger.in_state("finished") if trial is not best]
    return {trial.number: lead(best.mAP_by_person, trial.mAP_by_person) for trial in others}


def _inline(png: bytes) -> str:
    return f"data:image/png;base64,{base64.b64encode(png).decode()}"
