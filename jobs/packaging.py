"""A saved model as an MLflow model: weights, preprocessing and their code, with no pickle."""

import warnings
from importlib.metadata import version
from pathlib import Path

import mlflow
import numpy as np
from mlflow.models import ModelSignature
from mlflow.types import ColSpec, DataType, Schema, TensorSpec
from mlflow.types.schema import Array

WEIGHTS_FOLDER = "data/model"
LOADER = Path(__file__).with_name("gaitfuse_pyfunc.py")
SERVING_PACKAGES = ("data_prep", "reid_models")
SERVING_NEEDS = (
    "kornia-rs",
    "mlflow",
    "numpy",
    "opencv-python-headless",
    "pillow",
    "pyarrow",
    "pydantic",
    "safetensors",
    "simplejpeg",
    "timm",
    "torch",
    "torchvision",
)


def package_model(saved: Path, package: Path, segments: bool) -> None:
    """`saved` is a folder named `model`, which MLflow copies to WEIGHTS_FOLDER."""
    needs = (*SERVING_NEEDS, *["transformers"] * segments)
    images = [ColSpec(Array(DataType.string), name, required=False) for name in ("frames", "masks")]
    embeddings = TensorSpec(np.dtype(np.float32), (-1, -1))
    warnings.filterwarnings("ignore", ".*An input example was not provided")  # it would be a person
    mlflow.pyfunc.save_model(
        str(package),
        loader_module=LOADER.stem,
        data_path=str(saved),
        code_paths=[str(LOADER), *(str(LOADER.parents[1] / name) for name in SERVING_PACKAGES)],
        signature=ModelSignature(Schema([*images]), Schema([embeddings])),
        # Without a local suffix such as +cu130, which only one index could satisfy.
        pip_requirements=[f"{name}=={version(name).partition('+')[0]}" for name in needs],
    )
