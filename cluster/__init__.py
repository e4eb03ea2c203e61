"""Where work runs: starting or joining Ray, and fitting workers to what it has."""
