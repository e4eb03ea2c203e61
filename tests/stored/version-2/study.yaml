recipe: recipe.yaml
vary:
  optimizer.lr: {choices: [0.01, 0.001, 0.003]}
