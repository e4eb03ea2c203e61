# The MIE paper's figures 12 and 13.
recipe: mie
variants:
  Both layers: {model.placement: both}
  No exchange: {model.placement: none}
  Layer2: {model.placement: layer2}
  Layer4: {model.placement: layer4}
