# The same variants, for two CPU cores.
extends: mie-partitions
recipe: mie-small
variants: # its maps are half the size
  8-2: {model.partitions: [8, 2]}
  2-2: {model.partitions: [2, 2]}
  4-2: {model.partitions: [4, 2]}
  8-1: {model.partitions: [8, 1]}
