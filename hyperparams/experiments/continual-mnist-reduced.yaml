# `continual-mnist` on 2,000 digits and 5 epochs a task, with more methods.
benchmark: continual-mnist
seed: [0, 1, 2, 3, 4]
method: [none, r3-init, r3-auto, redo, adalin]
beta: [1, 10]
train_size: 2_000
epochs: 5
