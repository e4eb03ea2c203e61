# A search around our own model's settings.
recipe: fusion
trials: 24
vary:
  model.freeze_backbone: {choices: [false, true]}
  optimizer.backbone_lr_scale: {range: [0.01, 0.3], log: true, when: {model.freeze_backbone: false}}
  optimizer.lr: {range: [3.0e-4, 3.0e-3], log: true}
  model.stage: {choices: [7, 9, -1]}
  model.stripes: {choices: [3, 6, 9]}
  model.gait_weight: {range: [0.2, 1.2]}
  model.whitening_rank: {choices: [64, 128, 256, 512]}
