# MIE, sized to train on two CPU cores in a few minutes.
extends: mie
model:
  backbone: resnet18.a1_in1k
  stripes: 4
  width: 256
  view_estimator:
    backbone: resnet18.a1_in1k
data:
  size: [128, 64]
  min_quality: 0 # so that it is tested on the same tracklets as the other small recipes
augment:
  crop: 0 # it scored lower in cross-validation
optimizer:
  lr: 1.0e-3
  schedule: cosine
train:
  steps: 150
  checkpoint_every: 50
