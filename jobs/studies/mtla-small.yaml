# The same search, for two CPU cores.
extends: mtla
recipe: mtla-small
trials: 8
vary:
  data.tracklet_length: {choices: [2, 4, 6]}
  model.depth: {choices: [1, 2, 4]}
  optimizer.lr: {range: [1.0e-4, 1.0e-3], log: true}
