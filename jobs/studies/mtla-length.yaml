# The MTLA paper's table 5.
recipe: mtla
settings:
  train.validation: none
variants:
  Length 8: {data.tracklet_length: 8}
  Length 6: {data.tracklet_length: 6}
  Length 10: {data.tracklet_length: 10}
  Length 12: {data.tracklet_length: 12}
