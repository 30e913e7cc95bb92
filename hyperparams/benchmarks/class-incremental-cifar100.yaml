# From the AdaLin poster: each task adds five classes to the earlier ones. The sizes are our choice.
common:
  dataset: cifar100
  change: classes
  keep_classes: true
  tasks: 20
  epochs: 20
  batch_size: 32
  conv_channels: [16, 16]

resnet18:
  hidden_units: 512
  reset_batch_size: 512 # Their activations take over a gigabyte.
