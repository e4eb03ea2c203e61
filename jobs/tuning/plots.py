"""The plots of studies, drawn without pyplot so that none of the caller's state is touched."""

import io
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from jobs.tuning.ledger import Trial

BLUE, ORANGE, GREY, LIGHT = "#1f6fc4", "#c96a00", "#7d8794", "#c3c9d1"


def trial_curves(trials: Sequence[Trial], best: Trial | None, objective: str) -> bytes:
    figure, (axes,) = _figure(1, 4)
    named = set()
    for trial in (trial for trial in trials if trial.curve):
        steps, scores = np.transpose(trial.curve)
        x, y = 100 * steps / trial.planned_steps, 100 * scores
        kind, colour = trial.state.capitalize(), GREY if trial.state == "finished" else LIGHT
        if trial.number == 0 or trial is best:
            kind = " and ".join(["Best"] * (trial is best) + ["untuned"] * (trial.number == 0))
            colour = BLUE if trial is best else ORANGE
        stands_out = colour in (BLUE, ORANGE)
        label = None if kind in named else kind.capitalize()
        axes.plot(
            x, y, ".-", color=colour, label=label, linewidth=1 + stands_out, zorder=2 + stands_out
        )
        if trial.state != "finished":
            axes.plot(x[-1], y[-1], "x", color=GREY)
        if len(trials) <= 20 or stands_out:
            axes.annotate(str(trial.number), (x[-1], y[-1]), (6, -3), textcoords="offset points")
        named.add(kind)
    axes.set(
        xlabel="Share of the trial's steps, %", ylabel=f"Validation {objective}, %", xlim=(0, 106)
    )
    if named:
        axes.legend(frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
    return _png(figure)


def scores_by_value(trials: Sequence[Trial], keys: Mapping[str, bool], objective: str) -> bytes:
    """A panel for each key, which maps to whether its axis is logarithmic."""
    figure, panels = _figure(len(keys), 2.8)
    for axes, (key, is_log) in zip(panels, keys.items(), strict=True):
        shown = [trial for trial in trials if key in trial.params and trial.score is not None]
        is_numeric = all(type(trial.params[key]) in (int, float) for trial in shown)
        values: list = [t.params[key] if is_numeric else _plain(str(t.params[key])) for t in shown]
        for value, trial in sorted(zip(values, shown, strict=True), key=lambda pair: pair[0]):
            style = (
                {"marker": "o", "color": BLUE}
                if trial.state == "finished"
                else {"marker": "x", "color": GREY}
            )
            axes.plot([value], [100 * (trial.score or 0)], **style)  # type: ignore[arg-type]
        if is_log and is_numeric and min(values, default=0) > 0:
            axes.set_xscale("log")
            axes.tick_params(axis="x", which="minor", labelbottom=False)
        elif all(type(value) is int for value in values):
            axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.set(xlabel=key, ylabel=f"{objective}, %")
        axes.margins(0.12)
        if axes is not panels[0]:
            axes.sharey(panels[0])
    return _png(figure)


def variant_scores(scores: Mapping[str, Mapping[str, Sequence[float]]]) -> bytes:
    """By metric and variant: each seed as a dot, and their mean as a bar."""
    names = list(next(iter(scores.values())))
    figure, panels = _figure(len(scores), 1.2 + 0.4 * len(names))
    for axes, (metric, variants) in zip(panels, scores.items(), strict=True):
        for row, values in enumerate(variants.values()):
            axes.plot(100 * np.array(values), [row] * len(values), "o", color=LIGHT)
            axes.plot(
                100 * np.mean(values), row, "|", color=BLUE, markersize=16, markeredgewidth=2.5
            )
        axes.set_yticks(
            range(len(names)), map(_plain, names) if axes is panels[0] else [""] * len(names)
        )
        axes.set(xlabel=f"Test {metric}, %", ylim=(len(names) - 0.5, -0.5))
    return _png(figure)


def variants_by_difference(curves: Mapping[str, Mapping[str, Mapping[str, float]]]) -> bytes:
    """By metric, variant and view difference, as in the MIE paper's figures."""
    figure, panels = _figure(len(curves), 3.8)
    for axes, (metric, variants) in zip(panels, curves.items(), strict=True):
        lines = [
            axes.plot([*map(float, values)], 100 * np.array([*values.values()]), ".-")[0]
            for values in variants.values()
        ]
        axes.set(xlabel="View difference, degrees", ylabel=f"Test {metric}, %")
        axes.set_xticks([*map(float, next(iter(variants.values())))])
    figure.legend(
        lines, [*map(_plain, variants)], loc="outside upper center", ncols=4, frameon=False
    )
    return _png(figure)


def _figure(panels: int, row_height: float) -> tuple[Figure, list[Axes]]:
    columns = min(panels, 2)
    rows = -(-panels // columns)
    figure = Figure((9, rows * row_height), layout="constrained")
    all_axes = [figure.add_subplot(rows, columns, place + 1) for place in range(panels)]
    for axes in all_axes:
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(color="#e8ebef")
    return figure, all_axes


def _plain(text: str) -> str:
    return text.replace("$", r"\$")  # or it would be typeset as mathematics


def _png(figure: Figure) -> bytes:
    file = io.BytesIO()
    figure.savefig(file, format="png", dpi=130)
    return file.getvalue()
