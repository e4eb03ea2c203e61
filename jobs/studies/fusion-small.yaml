# The same search, for two CPU cores, where the backbone stays frozen.
extends: fusion
recipe: fusion-small
trials: 8
vary:
  model.freeze_backbone: null
  optimizer.backbone_lr_scale: null
  model.stage: {choices: [5, 7, 9]}
  model.stripes: {choices: [2, 5, 10]}
