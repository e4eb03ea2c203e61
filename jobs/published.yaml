# Other people's figures, in percent, by protocol. `people` is how many the whole benchmark queries.
mars:
  people: 626
  figures:
    - &mtla
      method: MTLA
      source: table 2 of “Pedestrian Re-Identification Based on Fine-Grained Feature Learning and Fusion”
      metrics: {mAP: 86.7, rank1: 91.9, rank5: 98.0, rank20: 98.7}
      remark: The paper does not say which form of mAP it gives.
ilids-vid:
  people: 150
  figures:
    - <<: *mtla
      metrics: {rank1: 91.9, rank5: 98.6, rank20: 100}
      remark: The paper does not name its splits.
prid2011-200:
  people: 100
  figures:
    - <<: *mtla
      metrics: {rank1: 97.0, rank5: 99.6, rank20: 100}
      remark: The paper does not name its splits, and ours are drawn.
casia-b:
  people: 50
  figures:
    - method: GaitSet
      source: the paper's figures, as listed in OpenGait's model zoo
      metrics: {rank1: 95.0}
      conditions: {nm: 95.0, bg: 87.2, cl: 70.4}
casia-b-mie:
  people: 40
  figures:
    - method: MIE
      source: tables 2 and 3 of “An Attention-Enhanced Network for Person Re-Identification via Appearance–Gait Fusion”
      metrics: {rank1: 94.9}
      conditions: {nm: 94.9, bg: 87.3}
      by_difference: # rank 1 at 18 to 180 degrees, then the mean and the variance
        nm: [98.5, 97.2, 96.5, 94.8, 94.6, 93.4, 92.9, 92.4, 92.6, 96.7, 94.9, 4.199]
        bg: [96.8, 94.2, 92.2, 87.5, 84.4, 82.0, 81.0, 82.4, 84.2, 88.2, 87.3, 27.43]
      remark: The paper removes defective GEIs, and does not say which test walks form its gallery.
