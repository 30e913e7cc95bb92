# From the R3 paper, which gives the 40 epochs and the kind of network. The rest is our choice.
common:
  dataset: mnist
  change: labels
  tasks: 40
  epochs: 40
  conv_channels: [10, 20]
  hidden_units: 50
  hidden_layers: 1
  dropout: 0.5
  optimizer: adam
  learning_rate: 1.0e-3
  batch_size: 64
