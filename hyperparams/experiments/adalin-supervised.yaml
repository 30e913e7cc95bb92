# AdaLin poster: its five supervised benchmarks.
benchmark:
  [permuted-mnist, random-label-mnist, random-label-cifar10, shuffle-cifar10, class-split-cifar100]
seed: [0, 1, 2]
method: [none, adalin]
