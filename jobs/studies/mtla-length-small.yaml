# The same variants, for two CPU cores.
extends: mtla-length
recipe: mtla-small
