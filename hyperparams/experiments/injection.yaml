# R3 paper, Figure 1 (left): the three injections and their baseline.
env: hopper-stand
seed: [0, 1, 2]
agent: [sac, injection-actor, injection-critic, injection-both]
replay_ratio: 16
hidden_layers: 3
