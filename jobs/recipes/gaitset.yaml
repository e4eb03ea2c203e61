# GaitSet alone. Needs masks and no frames. See docs/models/gaitset.md.
model:
  name: gaitset
  channels: [32, 64, 128]
  strip_width: 256
data:
  silhouettes: 30
augment:
  flip: 0 # GaitSet trains on the silhouettes as they are
loss:
  mining: all
  margin: 0.2
optimizer:
  name: adam
  lr: 1.0e-4
train:
  steps: 80000
  batch: [8, 16] # people, tracklets of each
