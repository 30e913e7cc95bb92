# R3 paper, Figure 3.
benchmark: continual-mnist
seed: [0, 1, 2, 3, 4]
method: [none, r3-init]
beta: [1, 10]
