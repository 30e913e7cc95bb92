# walker-run at the paper's network size, with the settings of the published curve.
env: walker-run
seed: [10, 11, 12]
agent: [sac, r3-init, r3-auto]
steps: 40_000
replay_ratio: 8
adam_eps: 1.0e-8
threads: 1
precision: float32
