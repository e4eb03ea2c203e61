# GaitSet, sized to train on two CPU cores in a few minutes.
extends: gaitset
model:
  channels: [16, 32, 64]
  strip_width: 64
data:
  silhouettes: 12
augment:
  flip: 0.5 # with few people, the two directions of walking must share what is learned
optimizer:
  lr: 1.0e-3
  schedule: cosine
  warmup: 0.05
train:
  steps: 1000
  batch: [8, 4]
