common:
  dataset: mnist
  change: random_labels
  tasks: 50
  epochs: 400
  train_size: 1_200
