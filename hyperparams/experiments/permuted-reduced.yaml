# `permuted-mnist` on 8,000 digits, for a quarter of the tasks.
benchmark: permuted-mnist
seed: [0, 1, 2, 3, 4]
method: [none, r3-init, r3-auto, redo, adalin]
beta: [1, 10]
train_size: 8_000
tasks: 100
