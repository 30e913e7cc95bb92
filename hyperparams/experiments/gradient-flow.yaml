# R3 paper, Figures 4 to 7: one run after its first task and after its last.
benchmark: continual-mnist
seed: 0
method: none
snapshot_every: 1
inspect: true
