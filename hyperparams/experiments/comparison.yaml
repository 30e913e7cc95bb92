# R3 paper, Figures 1 (right) and 10 to 12.
env: [hopper-stand, walker-run]
seed: [0, 1, 2]
agent: [sac, sr-sac, redo, r3-init, r3-new]
replay_ratio: [32, 128]
