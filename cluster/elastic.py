"""Worker counts that follow the cluster: the most that fit now, and a wait for room to grow."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import Event, Thread

import ray
from ray.util.placement_group import placement_group, remove_placement_group

from cluster.workers import Workers

PLACING_S = 2  # for Ray to reserve resources that are free


def count_that_fits(workers: Workers) -> int:
    """The most of its counts for which there is room now, or else the fewest."""
    *larger, fewest = sorted(workers.counts, reverse=True)
    for count in larger:
        running = ray.cluster_resources()
        if all(running.get(name, 0) >= count * each for name, each in workers.bundle.items()):
            with _reservation(workers, count) as is_granted:
                if is_granted(PLACING_S):
                    return count
    return fewest


@contextmanager
def watching_for_room(workers: Workers, count: int, found: Callable[[], object]) -> Iterator[None]:
    """Calls `found` once the next larger count fits. An autoscaler sees the wish, and adds nodes.

    The `count` workers must be running already.
    """
    if not (larger := [each for each in workers.counts if each > count]):
        yield
        return
    ended = Event()
    with _reservation(workers, min(larger) - count) as is_granted:

        def watch() -> None:
            while not ended.is_set():
                if is_granted(1):
                    found()
                    return

        watcher = Thread(target=watch)
        watcher.start()
        try:
            yield
        finally:
            ended.set()
            watcher.join()


@contextmanager
def _reservation(workers: Workers, count: int) -> Iterator[Callable[[int], bool]]:
    group = placement_group([workers.bundle] * count)
    try:
        yield group.wait
    finally:
        remove_placement_group(group)
