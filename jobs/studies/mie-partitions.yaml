# The MIE paper's figures 8 and 9. Its text names only 8-2, so the others are our choice.
recipe: mie
variants:
  8-2: {model.partitions: [8, 2]}
  4-2: {model.partitions: [4, 2]}
  16-2: {model.partitions: [16, 2]}
  8-1: {model.partitions: [8, 1]}
  8-4: {model.partitions: [8, 4]}
