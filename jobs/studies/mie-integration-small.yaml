# The same variants, for two CPU cores.
extends: mie-integration
recipe: mie-small
