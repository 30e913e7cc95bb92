# AdaLin poster: the base activation, and the sharing of α. The benchmark is our choice.
benchmark: random-label-mnist
seed: [0, 1, 2]
variants:
  - method: [none, adalin]
    activation: [relu, leaky_relu, tanh, gelu, silu, elu]
  - method: adalin
    adalin_alpha: [layer, network, fixed]
