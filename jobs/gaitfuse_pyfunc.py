"""The module that MLflow loads a logged model with. A copy of it goes into each model."""

import numpy as np
import pandas as pd
from mlflow.exceptions import MlflowException
from mlflow.protos.databricks_pb2 import INVALID_PARAMETER_VALUE
from numpy.typing import NDArray

from data_prep.errors import InputError
from reid_models import serving
from reid_models.saved_model import Description


class BadRequest(MlflowException, InputError):
    """MLflow's server passes on the message of its own errors alone."""


class Endpoint:
    def __init__(self, model: serving.ServedModel) -> None:
        self.model = model

    def predict(self, model_input: pd.DataFrame) -> NDArray[np.float32]:
        try:
            return self.model.predict(model_input)
        except InputError as error:
            raise BadRequest(str(error), INVALID_PARAMETER_VALUE) from None


def _load_pyfunc(folder: str) -> Endpoint:
    # Python imports a package once, so a process runs the code of the first model that it loaded.
    if "gait_version" not in Description.model_fields:
        raise MlflowException(
            "This process has loaded a model of an older gaitfuse, whose code cannot run this one. "
            "Load the newest model first."
        )
    return Endpoint(serving.ServedModel.load(folder))
