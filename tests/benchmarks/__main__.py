"""Times gaitfuse and its peers in turn, on the same input and cores. For Linux.

python -m tests.benchmarks score batches --repeats 3 --json figures.json
"""

import argparse
import json
import os
import sys
import tempfile
import time
from dataclasses import asdict
from functools import partial
from pathlib import Path

from tests.benchmarks import commands, preparing, quality, scoring, throughput
from tests.benchmarks.bench import Bench
from tests.benchmarks.runner import Failure, Skip, cores

MODELS = ("mie", "mtla", "gaitset", "fusion")
USUAL = {
    "resnet18": partial(throughput.appearance, backbone="resnet18.a1_in1k"),
    "resnet50": partial(throughput.appearance, backbone="resnet50.a1_in1k"),
    **{f"{name}-small": partial(throughput.model, case=f"{name}-small") for name in MODELS},
    "batches": throughput.batches,
    "prepare": preparing.masks,
    "segment": preparing.segmentation,
    "score": scoring.scoring,
    "score-tenfold": scoring.tenfold,
    "embed": throughput.embedding,
    "ray": throughput.under_ray,
    "help": commands.help_and_errors,
    "commands-tiny": commands.tiny,
    "commands-large": commands.large,
}
ON_REQUEST = {
    "accuracy": quality.accuracy,
    "study": partial(quality.study, trials=16),
    "demo": commands.demo,
    "many-tracklets": commands.many_tracklets,
    "segment-kth": preparing.whole_segmentation,
    **{name: partial(throughput.model, case=name) for name in MODELS},
}
ROWS = USUAL | ON_REQUEST
HEADINGS = "Row", "Unit", "Ours", "Peer", "Ratio", "Target", "Holds", "GB", "Peer GB", "Against"


def parse():
    parser = argparse.ArgumentParser(prog="python -m tests.benchmarks", description=__doc__)
    rows = f"by default {', '.join(USUAL)}; only if named, {', '.join(ON_REQUEST)}"
    parser.add_argument("rows", nargs="*", metavar="ROW", default=[*USUAL], help=rows)
    parser.add_argument("--repeats", type=int, help="by default 3, and 1 for the slow rows")
    parser.add_argument("--seconds", type=float, default=3, help="of each steady measurement")
    parser.add_argument("--json", type=Path, metavar="FILE")
    parser.add_argument("--work", type=_absolute, help="a folder that keeps inputs between runs")
    for option, variable, kind in (
        ("--data", "GAITFUSE_TEST_DATA", _absolute),
        ("--torchreid", "TORCHREID", _absolute),
        ("--opengait", "OPENGAIT", _absolute),
        ("--peer-python", "PEER_PYTHON", str),
    ):
        default = os.environ.get(variable) or None
        parser.add_argument(option, type=kind, default=default, help=f"or set {variable}")
    options = parser.parse_args()
    for name in set(options.rows) - set(ROWS):
        parser.error(f"there is no row '{name}'. Choose among {', '.join(ROWS)}.")
    return options


def _absolute(path):
    return Path(path).expanduser().absolute()


def line(result):
    def number(value):
        return "" if value is None else f"{value:,.0f}" if value >= 100 else f"{value:.3g}"

    holds = {None: "", True: "yes", False: "NO"}[result.holds]
    figures = map(number, (result.ours, result.peer, result.ratio))
    memory = map(number, (result.GB, result.peer_GB))
    return _cells(result.row, result.unit, *figures, result.target, holds, *memory, result.against)


def _cells(*cells):
    return f"| {' | '.join(cells)} |"


def main():
    options = parse()
    report = {"cores": cores(), "results": [], "skipped": {}, "failed": {}, "seconds": {}}
    print(_cells(*HEADINGS), _cells(*["---"] * len(HEADINGS)), sep="\n", flush=True)
    with tempfile.TemporaryDirectory(prefix="gaitfuse-bench-") as scratch:
        (work := options.work or Path(scratch)).mkdir(parents=True, exist_ok=True)
        peers = options.torchreid, options.opengait, options.peer_python or sys.executable
        bench = Bench(work, options.repeats, options.seconds, options.data, *peers)
        for name in options.rows:
            started = time.perf_counter()
            try:
                for result in ROWS[name](bench):
                    print(line(result), flush=True)
                    report["results"].append(asdict(result))
            except (Skip, Failure) as reason:
                outcome = "skipped" if isinstance(reason, Skip) else "failed"
                print(f"{name} {outcome}: {reason}", file=sys.stderr)
                report[outcome][name] = str(reason)
            report["seconds"][name] = time.perf_counter() - started
            if options.json:
                options.json.write_text(json.dumps(report, indent=1))
    return int(bool(report["failed"]))


if __name__ == "__main__":
    sys.exit(main())
