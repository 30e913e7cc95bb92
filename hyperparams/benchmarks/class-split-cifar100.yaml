common:
  dataset: cifar100
  change: classes
  tasks: 20
  epochs: 20
  conv_channels: [16, 16]
