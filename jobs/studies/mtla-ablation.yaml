# The MTLA paper's table 4.
recipe: mtla
settings:
  train.validation: none
variants:
  MTLA: {}
  MTLA-loss: {model.appearance_loss: false}
  MTLA-fusion: {model.fusion: concatenate}
  MTLA-align: {model.alignment: false}
  MTLA-token: {model.token_learning: false}
  MTLA + aug: {augment.colour: 0.3}
