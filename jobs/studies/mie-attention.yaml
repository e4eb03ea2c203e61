# The MIE paper's figures 10 and 11.
recipe: mie
variants:
  AAOE: {model.attention: aaoe}
  Spatial: {model.attention: spatial}
  CBAM: {model.attention: cbam}
  Multi-head: {model.attention: multi-head}
