"""What a Tune trial runs. Apart from the rest, so that its process imports no PyTorch."""

import ray
from ray import tune

from jobs.events import Ended, Event

GATHERING_S = 5


def relay(config: dict[str, str]) -> None:
    """Passes a crew's events on to the scheduler, until its task ends."""
    foreman = ray.get_actor(config["crew"])
    while True:
        events: list[Event] = ray.get(foreman.hear.remote(GATHERING_S))
        if events:
            tune.report({"events": events})
            if isinstance(events[-1], Ended):
                return
