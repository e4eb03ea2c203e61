"""What users run. Each command is a function of the same name in a module of the same name."""

import os

# MLflow reads this when it is imported, and this is biometric data.
os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
