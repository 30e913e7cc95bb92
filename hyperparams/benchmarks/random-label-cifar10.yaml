common:
  dataset: cifar10
  change: random_labels
  tasks: 50
  epochs: 400
  train_size: 1_200
  conv_channels: [16, 16]
