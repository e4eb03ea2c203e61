"""A model as an ONNX graph, with a specification of its inputs and a sample."""

import json
import logging
import os
import warnings
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from data_prep.errors import InputError
from data_prep.walkers import rendered_footage
from reid_models.batch import Batch, collate
from reid_models.embedder import embed_views
from reid_models.saved_model import SavedModel

GRAPH, SPECIFICATION, SAMPLE = "model.onnx", "inputs.json", "sample.npz"
TOLERANCE = 1e-4
CHECKED_BATCHES = (1, 5)
INPUTS = {
    "frames": "RGB crops, resized bilinearly: (batch, time, 3, height, width).",
    "masks": "For each frame, 255 on the body and 0 elsewhere; all 255 where that is unknown.",
    "silhouettes": "Aligned silhouettes, spread evenly over the tracklet; blank if it has none.",
    "gei": "The mean of the aligned silhouettes over whole gait cycles.",
    "quality": "The silhouettes' mean quality, from 0 to 1; 0 if there are none.",
}
OUTPUTS = {
    "embedding": "Of each clip, with unit length.",
    "summand": "To embed a tracklet from several clips, add these up and scale to unit length.",
}


class _Graph(nn.Module):
    def __init__(self, network: nn.Module, names: list[str], flip: bool) -> None:
        super().__init__()
        self.network, self.names, self.flip = network, names, flip

    def forward(self, *tensors: Tensor) -> tuple[Tensor, Tensor]:
        batch = Batch(**dict(zip(self.names, tensors, strict=True)))
        summand = embed_views(self.network, batch, self.flip)
        return F.normalize(summand), summand


def write_onnx(model: SavedModel, folder: Path) -> float:
    """Returns the greatest difference between ONNX Runtime's embeddings and PyTorch's."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # it is on by default
    try:
        import onnxruntime
        import onnxscript  # noqa: F401
    except ImportError as error:
        raise InputError(f"ONNX needs {error.name}. Install gaitfuse's extra 'onnx'.") from error

    description, count = model.description, max(CHECKED_BATCHES)
    batch = collate([description.reader.fixed(rendered_footage(seed)) for seed in range(count)])
    inputs = {name: each.contiguous() for name, each in batch.tensors().items() if each.numel()}
    if not description.model.inputs.gait_is_optional or "silhouettes" not in inputs:
        del inputs["quality"]  # it only weighs optional gait
    graph = _Graph(model.network.cpu(), list(inputs), description.test.flip).eval()
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with torch.no_grad(), warnings.catch_warnings(action="ignore"):
        expected = [each.numpy() for each in graph(*inputs.values())]
        any_batch = {0: torch.export.Dim("batch")}
        torch.onnx.export(
            graph,
            tuple(inputs.values()),
            folder / GRAPH,
            input_names=list(inputs),
            output_names=list(OUTPUTS),
            dynamic_shapes={"tensors": tuple(any_batch for _ in inputs)},
            verbose=False,
        )

    arrays = {name: each.numpy() for name, each in inputs.items()}
    session = onnxruntime.InferenceSession(folder / GRAPH, providers=["CPUExecutionProvider"])
    difference = max(
        float(
            np.abs(
                session.run(None, {k: v[:n] for k, v in arrays.items()})[0] - expected[0][:n]
            ).max()
        )
        for n in CHECKED_BATCHES
    )
    if not difference <= TOLERANCE:
        raise InputError(
            f"ONNX Runtime's embeddings differ from the model's by {difference:.1e}, so nothing "
            "was written. Export it as safetensors."
        )
    arrays |= dict(zip(OUTPUTS, expected, strict=True))
    np.savez_compressed(folder / SAMPLE, allow_pickle=False, **arrays)
    (folder / SPECIFICATION).write_text(json.dumps(_specification(model, arrays), indent=1))
    return difference


def _specification(model: SavedModel, arrays: dict[str, np.ndarray]) -> dict[str, object]:
    def described(meanings: dict[str, str]) -> dict[str, object]:
        return {
            name: {
                "shape": ["batch", *arrays[name].shape[1:]],
                "type": str(arrays[name].dtype),
                "meaning": meaning,
            }
            for name, meaning in meanings.items()
            if name in arrays
        }

    description = model.description
    boxes = {"masks": INPUTS["masks"].replace("on the body", "in the body's rectangle")}
    return {
        "inputs": described(INPUTS | (boxes if description.model.inputs.masks == "box" else {})),
        "outputs": described(OUTPUTS),
        "frame_sampling": description.data.sampling,
        "averages_the_mirror_image": description.test.flip,
        "model_averages_all_clips": description.test.all_clips,
        "segmenter": description.segmenter,
        "sample": f"{SAMPLE} holds inputs of rendered walkers, and their outputs.",
    }
