# The baseline, sized to train on two CPU cores in a few minutes.
extends: appearance
model:
  backbone: resnet18.a1_in1k
data:
  size: [128, 64]
train:
  steps: 300
  checkpoint_every: 100
