"""The files in a model's folder. Finding one takes no PyTorch."""

DESCRIPTION, WEIGHTS = "model.json", "weights.safetensors"
CARD, CARD_PAGE = "card.json", "README.md"  # of a registered model
