extends: gaitset
model: {channels: [2, 4, 4], strip_width: 2}
data: {tracklet_length: 2, silhouettes: 2}
train: {batch: [2, 2], steps: 4, checkpoint_every: 2, folds: 3, precision: float32}
