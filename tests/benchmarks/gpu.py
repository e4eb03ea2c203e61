"""The GPU tests, then every full-size recipe at its paper's batch, in under ten minutes.

python -m tests.benchmarks.gpu --json gpu.json

Needs no Ray, MLflow or model hub: weights are random and the walkers rendered. If OPENGAIT names
a checkout of OpenGait, its GaitSet is timed too. Without a GPU, --tiny tries the command out.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import torch

from reid_models.models import MODELS
from tests.benchmarks.training import walkers
from tests.servers import kill_with_children
from tests.support import ROOT, tiny

CARDS = {"mie": 32, "mtla train.batch=[4,2]": 24}  # GB, in the papers; MTLA had 8 tracklets a card
TRIALS = ("tests", "recipe", "fit", "opengait", "jpeg", "compile")
START_UP_SECONDS = 15


def schedule(recipes):
    """Compiling comes last, and gets whatever time is left."""
    yield "tests", ""
    yield from (("recipe", name) for name in recipes)
    yield from (("fit", case) for case in CARDS if case.split()[0] in recipes)
    if os.environ.get("OPENGAIT"):
        yield "opengait", "gaitset"
    yield "jpeg", "appearance"
    yield from (("compile", name) for name in recipes)


def output_of(arguments, seconds):
    """Each trial has a process of its own, so that one that fails or hangs costs only its row."""
    command = subprocess.Popen(
        [sys.executable, "-m", *map(str, arguments)], cwd=ROOT, stdout=subprocess.PIPE, text=True
    )
    try:
        printed, _ = command.communicate(timeout=seconds)
    finally:
        if command.poll() is None:
            kill_with_children(command)
    if command.returncode:
        print(printed, file=sys.stderr)
        raise subprocess.CalledProcessError(command.returncode, command.args)
    return printed.splitlines()[-1]


def run_trial(trial, case, dataset, options, seconds):
    if trial == "tests":
        # Collecting the other files would import Ray and MLflow.
        files = [x for x in (ROOT / "tests").rglob("test_*.py") if "mark.gpu" in x.read_text()]
        return {"result": output_of(["pytest", "-q", "-m", "gpu", *files], seconds / 2)}
    name, *changes = case.split()
    sized = " ".join([name, *tiny(name), "train.steps=1000000", *changes]) if options.tiny else case
    arguments = ["tests.benchmarks.gpu_trials", trial, sized, dataset.path, options.seconds]
    figures = json.loads(output_of(arguments, seconds))
    if trial == "fit" and figures["peak_gb"]:
        figures |= {"card_gb": CARDS[case], "fits": figures["peak_gb"] < CARDS[case]}
    return figures


def rows(options):
    end = time.monotonic() + 60 * options.minutes - START_UP_SECONDS
    with walkers() as dataset:
        for trial, case in schedule(options.recipes):
            if trial not in options.trials:
                continue
            print(f"Running {trial} {case}", file=sys.stderr)
            try:
                figures = run_trial(trial, case, dataset, options, end - time.monotonic())
            except subprocess.TimeoutExpired:
                figures = {"unfinished": "out of time; raise --minutes"}
            except subprocess.CalledProcessError as error:
                figures = {"failed": f"status {error.returncode}"}
            yield {"trial": trial, "case": case, **figures}


def table(rows):
    def cell(value):
        return f"{value:.5g}" if isinstance(value, float) else "" if value is None else str(value)

    columns = list(dict.fromkeys(name for row in rows for name in row))
    lines = [
        columns,
        ["---"] * len(columns),
        *([cell(row.get(c)) for c in columns] for row in rows),
    ]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--recipes", nargs="+", choices=MODELS, default=sorted(MODELS))
    parser.add_argument("--trials", nargs="+", choices=TRIALS, default=TRIALS)
    parser.add_argument("--seconds", type=float, default=2, help="for each timing")
    parser.add_argument("--minutes", type=float, default=9.5, help="for everything")
    parser.add_argument("--tiny", action="store_true", help="models that a CPU trains in seconds")
    parser.add_argument("--json", type=Path, help="write the JSON here, not on the last line")
    options = parser.parse_args()
    if not (torch.cuda.is_available() or options.tiny):
        parser.error("there is no CUDA device; add --tiny to try the command on the CPU")
    if folder := os.environ.get("OPENGAIT"):
        if not Path(folder, "opengait").is_dir():
            parser.error(f"OPENGAIT names {folder}, which is no checkout of OpenGait")
        os.environ["OPENGAIT"] = str(Path(folder).resolve())

    device = torch.cuda.get_device_name() if torch.cuda.is_available() else "CPU"
    results = list(rows(options))
    print(f"{device}, PyTorch {torch.__version__}. Speeds are in tracklets a second.")
    for trial in TRIALS:
        if found := [row for row in results if row["trial"] == trial]:
            print(f"\n{table(found)}")
    report = json.dumps({"device": device, "torch": torch.__version__, "rows": results})
    if options.json:
        options.json.write_text(report)
    else:
        print(f"\n{report}")
    sys.exit(any("failed" in row for row in results))


if __name__ == "__main__":
    main()
