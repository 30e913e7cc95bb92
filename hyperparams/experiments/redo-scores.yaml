# R3 paper, Figures 8 and 9: mean activations and ReDo's scores under leaky ReLU.
env: hopper-stand
seed: [0, 1, 2]
agent: sac
replay_ratio: 128
activation: leaky_relu
inspect: true
