# The same variants, for two CPU cores.
extends: mtla-ablation
recipe: mtla-small
