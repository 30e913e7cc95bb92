common:
  dataset: mnist
  change: pixels
  tasks: 400
  epochs: 1
  train_size: 10_000
