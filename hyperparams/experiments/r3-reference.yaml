# R3 paper, Figure 2 (right).
env: hopper-stand
seed: [0, 1, 2]
agent: [r3-init, r3-new, r3-redraw]
replay_ratio: 128
