# `random-label-mnist` on 600 digits and 100 epochs a task, with AdaLin's two ablations.
benchmark: random-label-mnist
seed: [0, 1, 2, 3, 4]
train_size: 600
epochs: 100
tasks: 20
variants:
  - method: [none, r3-init, r3-auto, redo, adalin]
    beta: [1, 10]
  - method: [none, adalin]
    activation: [tanh, gelu, elu]
  - method: adalin
    adalin_alpha: [layer, network, fixed]
