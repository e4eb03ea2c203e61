# The usual video baseline: any timm backbone, and the mean over frames. Needs no masks.
model:
  name: appearance
  backbone: resnet50.a1_in1k
data:
  size: [256, 128]
  tracklet_length: 4
optimizer:
  name: adam
  lr: 3.0e-4
  weight_decay: 5.0e-4
  schedule: cosine
  warmup: 0.05
train:
  epochs: 120
  batch: [8, 4] # people, tracklets of each
