# MTLA at the paper's size and settings. See docs/models/mtla.md.
model:
  name: mtla
  backbone: vit_small_patch16_224.augreg_in21k_ft_in1k # width 384, six heads
  depth: 2
  token_layers: 2
  fusion_layers: 2
data:
  size: [224, 224]
  tracklet_length: 8
  silhouettes: 30
  sampling: consecutive # so that testing takes the middle clip
loss:
  label_smoothing: 0
  token_temperature: 0.07
  contrast_temperature: 0.07
optimizer:
  name: sgd
  lr: 1.0e-3
  momentum: 0.9
  weight_decay: 5.0e-4
  schedule: cosine
  warmup: 0.05
train:
  epochs: 120
  batch: [8, 4] # people, tracklets of each
