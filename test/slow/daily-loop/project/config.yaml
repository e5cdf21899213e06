batch: 8
optimizer:
  lr: 0.01
