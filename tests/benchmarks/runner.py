"""Runs each side of a comparison in a fresh process, in turn, and takes medians."""

import json
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass, field, replace
from importlib import import_module
from pathlib import Path
from statistics import median

import psutil

ROOT = Path(__file__).parents[2]
GAITFUSE = Path(sys.executable).with_name("gaitfuse")
POLLING_SHARE = 0.02  # of a core; counting shared pages takes time from what is measured


class Skip(Exception):
    """A peer or the real data was not given."""


class Failure(Exception):
    """A side failed, or did not do the work that it is compared on."""


@dataclass(frozen=True)
class Run:
    seconds: float
    GB: float  # the peak over all its processes, with shared pages counted once
    processes: set[str]
    said: dict  # its last line, if that is a JSON object


@dataclass(frozen=True)
class Result:
    row: str
    unit: str
    ours: float
    GB: float | None = None
    target: str = ""
    holds: bool | None = None
    against: str = ""
    peer: float | None = None
    peer_GB: float | None = None
    ratio: float | None = None
    details: dict = field(default_factory=dict)

    def requiring(self, condition, is_met, **details):
        return replace(
            self,
            target=", ".join(filter(None, [self.target, condition])),
            holds=bool(is_met) and self.holds is not False,
            details=self.details | details,
        )


def cores():
    return len(psutil.Process().cpu_affinity())


def measure(*command, cwd=ROOT, status=0, path=(), **environment):
    """`path` holds further folders to import from."""
    environment["PYTHONPATH"] = os.pathsep.join(map(str, [ROOT, *path]))
    words, peak, names = [*map(str, command)], 0, set()
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as errors:
        started = time.perf_counter()
        child = subprocess.Popen(
            words, cwd=cwd, env=os.environ | environment, stdout=out, stderr=errors
        )
        with ThreadPoolExecutor(1) as pool:
            ended = pool.submit(lambda: (child.wait(), time.perf_counter()))
            pause = 0.02
            while not wait([ended], pause).done:
                before = time.thread_time()
                with suppress(psutil.Error, OSError):
                    family = [head := psutil.Process(child.pid), *head.children(recursive=True)]
                    names |= {process.name() for process in family}
                    peak = max(peak, _memory(family))
                pause = max(0.02, (time.thread_time() - before) / POLLING_SHARE)
        code, end = ended.result()
        out.seek(0), errors.seek(0)
        if code != status:
            raise Failure(f"`{' '.join(words)}` exited with {code}:\n{errors.read()[-2000:]}")
        last = out.read().rstrip().rpartition("\n")[2]
    return Run(end - started, peak / 1e9, names, json.loads(last) if last[:1] == "{" else {})


def _memory(family):
    if len(family) > 1:
        return sum(process.memory_full_info().pss for process in family)
    status = Path(f"/proc/{family[0].pid}/status").read_text()  # knows of peaks between polls
    return 1024 * int(status.partition("VmHWM:")[2].partition("kB")[0] or 0)


def gaitfuse(*arguments, cwd):
    return measure(GAITFUSE, *arguments, "--json", cwd=cwd)


def call(function, *arguments, launcher=(sys.executable,), **options):
    """Runs `module.function` of this package. It takes and returns what JSON can hold."""
    encoded = json.dumps(arguments, default=str)
    return measure(*launcher, "-m", __name__, function, encoded, **options)


def compare(rounds, unit, rate, ours, against, peer, settings=(None,)):
    """A result for each of `ours`, which maps a row's name to its side and the ratio to reach.

    A side returns a `Run`, and `rate` makes a speed of that. The peer takes one of `settings`:
    the first round tries them all, and the others keep to the fastest.
    """
    mine, theirs, tried = {name: [] for name in ours}, [], {}
    for _ in range(rounds):
        for name, (side, _) in ours.items():
            mine[name].append(side())
        runs = {setting: peer(setting) for setting in settings}
        tried = tried or {setting: rate(run) for setting, run in runs.items() if setting}
        settings = [max(runs, key=lambda setting: rate(runs[setting]))]
        theirs.append(runs[settings[0]])
    for name, runs in mine.items():
        ratios = [rate(own) / rate(other) for own, other in zip(runs, theirs, strict=True)]
        least = ours[name][1]
        yield Result(
            name,
            unit,
            median(map(rate, runs)),
            max(run.GB for run in runs),
            f"{least}x" if least else "",
            median(ratios) >= least if least else None,
            ", ".join(filter(None, [against, *settings])),
            median(map(rate, theirs)),
            max(run.GB for run in theirs),
            median(ratios),
            {
                "ratios": ratios,
                "tried": tried,
                "ours": [run.said for run in runs],
                "peer": [run.said for run in theirs],
            },
        )


def steady_rate(items, seconds, warm_up=2):
    """Items a second, after the first few. The iterator's work is what is timed."""
    for _ in range(warm_up):
        next(items)
    count, started = 0, time.perf_counter()
    while count < 2 or time.perf_counter() < started + seconds:
        next(items)
        count += 1
    return count / (time.perf_counter() - started)


if __name__ == "__main__":
    module, _, name = sys.argv[1].partition(".")
    said = getattr(import_module(f"{__package__}.{module}"), name)(*json.loads(sys.argv[2]))
    if said is not None:
        print(json.dumps(said))
