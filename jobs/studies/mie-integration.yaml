# The MIE paper's figures 6 and 7.
recipe: mie
variants:
  Addition: {model.integration: add}
  Multiplication: {model.integration: multiply}
  Average: {model.integration: average}
  Concatenation: {model.integration: concatenate}
