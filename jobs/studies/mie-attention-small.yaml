# The same variants, for two CPU cores.
extends: mie-attention
recipe: mie-small
