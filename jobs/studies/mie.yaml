# A search around MIE's settings.
recipe: mie
trials: 24
vary:
  model.partitions: {choices: [[4, 1], [4, 2], [8, 1], [8, 2], [8, 4], [16, 2], [16, 4]]}
  loss.mse_weight: {range: [0.1, 5], log: true}
  data.tracklet_length: {choices: [2, 4, 6, 8]}
  optimizer.lr: {range: [3.0e-5, 1.0e-3], log: true}
