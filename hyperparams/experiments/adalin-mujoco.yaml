# AdaLin poster: MuJoCo at three replay ratios.
env: [Hopper-v5, Ant-v5, HalfCheetah-v5]
seed: [0, 1, 2]
agent: [sac, adalin]
replay_ratio: [1, 2, 4]
