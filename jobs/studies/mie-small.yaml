# The same search, for two CPU cores.
extends: mie
recipe: mie-small
trials: 8
settings:
  train.checkpoint_every: 25 # so that a poor trial ends early
vary:
  model.partitions: {choices: [[2, 1], [4, 1], [4, 2], [8, 1], [8, 2]]} # its maps are half the size
  data.tracklet_length: {choices: [2, 3, 4]}
  optimizer.lr: {range: [2.0e-4, 3.0e-3], log: true}
