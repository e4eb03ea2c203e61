# The same variants, for two CPU cores.
extends: mie-placement
recipe: mie-small
