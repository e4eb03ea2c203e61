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
optimizer:
  lr: 3.0e-4
  schedule: constant
train:
  steps: 300
