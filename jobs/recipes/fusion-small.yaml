# Our own model, for tens of people and two CPU cores.
extends: fusion
model:
  stage: 7 # the eighth of twelve blocks
  freeze_backbone: true # with so few people, fine-tuning it scored lower
  stripes: 5
  gaitset:
    channels: [16, 32, 64]
data:
  size: [140, 70]
  silhouettes: 12
augment:
  crop: 0
  colour: 0
train:
  steps: 600
  batch: [8, 4]
  checkpoint_every: 200
  whitening_batches: 32
