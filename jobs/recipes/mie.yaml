# MIE at the paper's size and settings. See docs/models/mie.md.
model:
  name: mie
  backbone: resnet50.a1_in1k
  partitions: [8, 2] # after layer2, after layer4
  stripes: 8
  width: 2048
  view_estimator:
    backbone: resnet34.a1_in1k
data:
  size: [256, 128] # the paper gives none
  tracklet_length: 4
  min_quality: 0.3 # the paper removes GEIs with severe defects, from the test set too
loss:
  mse_weight: 1.25
optimizer:
  name: adam
  lr: 1.0e-4
  schedule: exponential
  decay_per_epoch: 0.96
train:
  epochs: 150
  batch: [8, 4] # people, tracklets of each
