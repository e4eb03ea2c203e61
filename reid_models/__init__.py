"""Plain PyTorch: batches, models, losses, the training step, the embedder and metrics."""
