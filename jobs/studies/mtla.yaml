# A search around MTLA's settings.
recipe: mtla
trials: 24
vary:
  data.tracklet_length: {choices: [6, 8, 10, 12]}
  model.depth: {choices: [2, 4, 6]}
  loss.token_temperature: {range: [0.03, 0.3], log: true}
  loss.contrast_temperature: {range: [0.03, 0.3], log: true}
  optimizer.lr: {range: [3.0e-4, 1.0e-2], log: true}
