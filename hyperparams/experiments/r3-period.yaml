# R3 paper, Figure 2 (left). Its text does not give the periods, so these are our choice.
env: hopper-stand
seed: [0, 1, 2]
agent: r3-init
replay_ratio: 128
period: [51_200, 256_000, 1_280_000]
