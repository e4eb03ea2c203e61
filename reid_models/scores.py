"""From trials to the figures that a protocol reports."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean, pvariance

from reid_models.metrics import Metrics, summarise
from reid_models.ranking import Outcome, Trial, place_of

type Weighted = list[tuple[Trial, float]]  # the weights add up to 1

WALKING_CONDITIONS = ("nm", "bg", "cl")  # CASIA-B's probes; the first gives the headline


@dataclass(frozen=True)
class ByDifference:
    """A metric for each difference of view in degrees, as in the MIE paper's tables."""

    values: dict[str, float]
    mean: float
    variance: float  # of the population


@dataclass(frozen=True)
class ConditionScores(Metrics):
    queries: int
    rank1_by_difference: ByDifference
    mAP_by_difference: ByDifference


@dataclass(frozen=True)
class Scores(Metrics):
    protocol: str
    options: list[str]
    queries: int  # that were scored
    skipped_queries: int  # that have no match
    gallery: int
    mAP_by_person: dict[str, float]
    left_out: int = 0  # test tracklets that lack what the model needs
    skipped_pairs: int = 0  # of a query and a gallery view that lacks its person
    conditions: dict[str, ConditionScores] = field(default_factory=dict)
    splits: dict[str, Metrics] = field(default_factory=dict)  # by number; the rest is their mean
    report: str | None = None


def scores_of(outcomes: Sequence[Outcome], numbers: Sequence[int] = ()) -> Scores:
    """The mean over `outcomes`, which are the splits with these `numbers`. Counts are sums."""
    first, weighted = outcomes[0], headline(outcomes)
    queries = sum(len({id(t.query) for t in _counted(outcome)}) for outcome in outcomes)
    by_person = grouped(weighted, lambda pair: pair[0].query.person)
    scores = Scores(
        **metrics_of(weighted).metrics(),
        protocol=first.protocol.name,
        options=first.options.names(),
        queries=queries,
        skipped_queries=sum(len(outcome.asked) for outcome in outcomes) - queries,
        gallery=sum(len(outcome.gallery) for outcome in outcomes),
        mAP_by_person={person: _mean_precision(own) for person, own in by_person.items()},
        splits={str(n): metrics_of(headline([o])) for n, o in zip(numbers, outcomes, strict=False)},
    )
    if not first.protocol.mean_over:
        return scores
    views = {place_of(label, "view") for label in first.gallery}
    pairs = sum(len(views - {place_of(query, "view")}) for query in first.asked)
    conditions = {
        name: ConditionScores(
            **metrics_of(weigh(first, trials)).metrics(),
            queries=len({id(trial.query) for trial in trials}),
            rank1_by_difference=by_difference(trials, "rank1"),
            mAP_by_difference=by_difference(trials, "mAP"),
        )
        for name, trials in by_condition(_counted(first)).items()
    }
    return replace(scores, conditions=conditions, skipped_pairs=pairs - len(_counted(first)))


def headline(outcomes: Sequence[Outcome]) -> Weighted:
    """The trials behind the main figures."""
    weighted: Weighted = []
    for outcome in outcomes:
        trials = _counted(outcome)
        if outcome.protocol.mean_over:
            trials = next(iter(by_condition(trials).values()))
        weighted += [(trial, weight / len(outcomes)) for trial, weight in weigh(outcome, trials)]
    return weighted


def weigh(outcome: Outcome, trials: Sequence[Trial]) -> Weighted:
    levels: dict[str | None, list[Callable[[Trial], Hashable]]]
    levels = {None: [], "view pairs": [_views], "view differences": [_difference, _views]}
    return _evenly(trials, levels[outcome.protocol.mean_over])


def _mean_precision(weighted: Weighted) -> float:
    """mAP alone, since all the metrics of each of a benchmark's people take long."""
    return fmean([t.result.average_precision for t, _ in weighted], [w for _, w in weighted])


def metrics_of(weighted: Weighted) -> Metrics:
    return summarise([trial.result for trial, _ in weighted], [weight for _, weight in weighted])


def by_condition(trials: Iterable[Trial]) -> dict[str, list[Trial]]:
    found = grouped(trials, lambda trial: str(trial.query.condition)[:2].lower())
    return {name: found[name] for name in (*WALKING_CONDITIONS, *found) if name in found}


def by_difference(trials: Sequence[Trial], metric: str) -> ByDifference:
    """Each pair of differing views counts once, in the figure of its difference."""
    groups = grouped(trials, _difference)
    values = {
        f"{difference:g}": getattr(metrics_of(_evenly(groups[difference], [_views])), metric)
        for difference in sorted(groups.keys() - {0})
    }
    return ByDifference(values, fmean(values.values()), pvariance(values.values()))


def grouped[Item, Key: Hashable](
    items: Iterable[Item], key: Callable[[Item], Key]
) -> dict[Key, list[Item]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


def _counted(outcome: Outcome) -> list[Trial]:
    if outcome.protocol.mean_over:
        return [trial for trial in outcome.by_place if _difference(trial)]
    return outcome.whole


def _evenly(trials: Sequence[Trial], levels: Sequence[Callable[[Trial], Hashable]]) -> Weighted:
    """Weights under which a mean is the mean of group means, level by level."""
    if not levels:
        return [(trial, 1 / len(trials)) for trial in trials]
    groups = grouped(trials, levels[0]).values()
    return [(t, w / len(groups)) for group in groups for t, w in _evenly(group, levels[1:])]


def _views(trial: Trial) -> tuple[float, float]:
    return float(place_of(trial.query, "view")), float(str(trial.place))


def _difference(trial: Trial) -> float:
    query, gallery = _views(trial)
    return round(abs((query - gallery + 180) % 360 - 180), 3)
