# Our own model, for datasets of hundreds of people. See docs/models/fusion.md.
model:
  name: fusion
  backbone: vit_small_patch14_dinov2.lvd142m # any timm CNN or vision transformer
  stripes: 6
  gait_weight: 0.7
  whitening_rank: 256
data:
  size: [252, 126] # whole patches of 14
  tracklet_length: 4
  silhouettes: 24
augment:
  colour: 0.3
  erase: 0 # it did not help in cross-validation
  drop_masks: 0.15 # so that a tracklet without masks still embeds well
loss:
  mining: all
  margin: 0.2
optimizer:
  name: adamw
  lr: 1.0e-3
  backbone_lr_scale: 0.03
  schedule: cosine
  warmup: 0.05
train:
  epochs: 60
  batch: [16, 4] # people, tracklets of each
  whitening_batches: 64
test:
  all_clips: true
  flip: true
