"""What every model is built from, and what it returns."""

from abc import abstractmethod
from dataclasses import dataclass, field

from torch import Tensor, nn

from data_prep.clips import Inputs
from reid_models.batch import DataConfig
from reid_models.config import Config


@dataclass(frozen=True)
class Context:
    """What a model must know beyond its own settings."""

    data: DataConfig
    people: int
    angles: tuple[float, ...] = ()  # the view estimator's classes
    load_pretrained: bool = False  # off when saved weights are about to replace them


@dataclass
class Outputs:
    """The keys of `logits` and `features` name their losses in the log."""

    embedding: Tensor  # (B, D)
    logits: dict[str, Tensor] = field(default_factory=dict)  # (B, people), for cross-entropy
    features: dict[str, Tensor] = field(default_factory=dict)  # (B, parts, D), for triplets
    present: dict[str, Tensor] = field(default_factory=dict)  # (B,), for features that may lack
    reconstruction: tuple[Tensor, Tensor] | None = None  # decoded and original, for the MSE
    tokens: tuple[Tensor, Tensor] | None = None  # appearance and gait, for the alignment
    view_logits: Tensor | None = None  # (B, angles)


class ClipByClip(nn.Module):
    """A heavy part of a model that `train.accumulate` may run on a few clips at a time.

    Its inputs and outputs have a row for each clip or frame, and only batch norm may mix clips.
    """


class ModelConfig(Config):
    @property
    @abstractmethod
    def inputs(self) -> Inputs: ...

    @property
    def training_inputs(self) -> Inputs:
        """What a training step reads, which is less if it skips part of the model."""
        return self.inputs

    @property
    def learns_views(self) -> bool:
        """Whether training reads the view labels."""
        return False

    @abstractmethod
    def build(self, context: Context) -> nn.Module:
        """A module that maps a `Batch` to `Outputs`.

        Four of its layers' names mean something. Fine-tuning does not inherit a `classifier`, and
        may lack a `neck`. `whitenings`, keyed as its features are, are fitted at each checkpoint.
        A `view_estimator` can be lent to another model.
        """
