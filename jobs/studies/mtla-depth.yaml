# The MTLA paper's table 6.
recipe: mtla
settings:
  train.validation: none
variants:
  Depth 2: {model.depth: 2}
  Depth 4: {model.depth: 4}
  Depth 6: {model.depth: 6}
