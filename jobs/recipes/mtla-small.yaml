# MTLA, sized to train on two CPU cores in a few minutes.
extends: mtla
model:
  backbone: vit_tiny_patch16_224.augreg_in21k_ft_in1k
  tokens: 32 # of 4 frames x 32 patches
  gaitset:
    channels: [16, 32, 64]
    strip_width: 64
data:
  size: [128, 64]
  tracklet_length: 4
  silhouettes: 12
optimizer:
  name: adamw # SGD at the paper's rate needs far more steps
  lr: 3.0e-4
train:
  steps: 600
