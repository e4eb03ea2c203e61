"""A run's checkpoints in storage: uploaded in the background, and found again after a failure."""

import errno
import re
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from safetensors import SafetensorError
from safetensors.torch import load_file

from data_prep.errors import InputError, LeaseLost, first_line
from data_prep.storage import (
    Location,
    copy_file,
    files_under,
    local_copy,
    remove_file,
    remove_folder,
)
from jobs.checkpoint import FILES, OPTIMIZER, PROGRESS, Checkpoint, DamagedCheckpoint, Restart
from jobs.errors import StorageFailed
from reid_models.model_files import WEIGHTS


class CheckpointStore:
    def __init__(self, folder: Location) -> None:
        self.folder = folder
        self._upload: Future[None] | None = None
        self._fallback: set[int] = set()  # what the checkpoint before needs, should this be damaged

    def place(self, step: int) -> Location:
        return self.folder / f"step-{step:06d}"

    def steps(self, having: str = PROGRESS) -> list[int]:
        """Newest first. By default, of the checkpoints that were written to the end."""
        found = (re.fullmatch(rf"step-(\d+)/{having}", name) for name in files_under(self.folder))
        return sorted({int(match[1]) for match in found if match}, reverse=True)

    def newest(self, note: Callable[[str], object]) -> Restart | None:
        """The latest checkpoint that is not damaged."""
        for step in self.steps():
            try:
                with self._fetched(step, FILES) as folder:
                    restart = Restart.read(folder)
            except DamagedCheckpoint as error:
                note(f"Passing over {self.place(step)}, which {error}.")
                continue
            self._fallback = restart.progress.needed_steps()
            for best in self._fallback - {step}:
                self._check_weights(best)
            return restart
        return None

    def put(self, checkpoint: Checkpoint) -> None:
        """Returns once the tensors are on this node's disk. One upload runs at a time."""
        self.wait()
        place = self.place(checkpoint.progress.latest.step)
        needed = checkpoint.progress.needed_steps()
        local = place if isinstance(place, Path) else Path(tempfile.mkdtemp(prefix="gaitfuse-"))
        try:
            remove_folder(local)
            checkpoint.save(local)
        except (OSError, SafetensorError) as error:
            remove_folder(local)
            raise _unsaved(local, error) from error
        pool = ThreadPoolExecutor(1)
        self._upload = pool.submit(self._publish, local, place, needed | self._fallback)
        self._fallback = needed
        pool.shutdown(wait=False)

    def wait(self) -> None:
        upload, self._upload = self._upload, None
        try:
            if upload:
                upload.result()
        except LeaseLost:
            raise
        except (InputError, OSError) as error:
            raise _unsaved(self.folder, error) from error

    def keep_only(self, steps: set[int]) -> None:
        for step in set(self.steps(having=".*")) - steps:
            remove_folder(self.place(step))

    def finish(self, steps: set[int]) -> None:
        """Keeps those as models. The optimiser's state is twice their size."""
        self.keep_only(steps)
        for step in steps:
            remove_file(self.place(step) / OPTIMIZER)

    @contextmanager
    def _fetched(self, step: int, names: Iterable[str]) -> Iterator[Path]:
        try:
            with local_copy(self.place(step), names) as folder:
                yield folder
        except OSError as error:
            if error.errno == errno.ENOSPC:
                raise _unsaved(Path(tempfile.gettempdir()), error) from error
            raise

    def _check_weights(self, step: int) -> None:
        try:
            with self._fetched(step, [WEIGHTS]) as folder:
                load_file(folder / WEIGHTS)
        except (FileNotFoundError, SafetensorError) as error:
            raise StorageFailed(
                f"{self.place(step)}, the best checkpoint so far, is damaged. Restore it, or "
                f"remove {self.folder} to train from the start."
            ) from error

    def _publish(self, local: Path, place: Location, kept: set[int]) -> None:
        if local is not place:
            try:
                remove_folder(place)
                for name in FILES:
                    copy_file(local / name, place / name)
            finally:
                shutil.rmtree(local)
        self.keep_only(kept)


def _unsaved(place: Location, error: Exception) -> StorageFailed:
    if "No space left" in str(error):
        return StorageFailed(
            f"The disk that holds {place} is full, and has no room for a checkpoint."
        )
    return StorageFailed(f"Cannot save a checkpoint in {place}: {first_line(error)}")
