"""What `submit` sends along with the code. Outside a submitted job, it is empty."""

import json
from dataclasses import asdict, dataclass, field
from functools import cache
from pathlib import Path

ROOT = Path(__file__).parents[1]
PACKAGES = ("cluster", "data_prep", "jobs", "reid_models")
FILE = "shipment.json"


@dataclass(frozen=True)
class Shipment:
    is_submitted: bool = False
    # For each recipe or study as it was named, the submitter's path and its text.
    files: dict[str, tuple[str, str]] = field(default_factory=dict)
    tracker: str | None = None  # without credentials
    commit: str | None = None
    pretrained: dict[str, str] = field(default_factory=dict)  # a hub cache's files, by their copies

    def save(self, root: Path) -> None:
        (root / FILE).write_text(json.dumps(asdict(self)))


@cache
def shipment() -> Shipment:
    return (
        Shipment(**json.loads((ROOT / FILE).read_text())) if (ROOT / FILE).is_file() else Shipment()
    )
