common:
  dataset: cifar10
  change: labels
  tasks: 100
  epochs: 20
  train_size: 5_000
  conv_channels: [16, 16]
