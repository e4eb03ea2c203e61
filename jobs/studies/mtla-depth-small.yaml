# The same variants, for two CPU cores.
extends: mtla-depth
recipe: mtla-small
