# `comparison` on a task where SAC loses plasticity within a minute. The networks are small, and
# the learning rate and the targets are ten times as fast as in the paper.
env: HalfCheetah-v5
seed: [10, 11, 12, 13, 14, 15, 16, 17]
steps: 8_000
warmup_steps: 200
replay_ratio: 16
hidden_units: 64
batch_size: 64
learning_rate: 3.0e-3
adam_eps: 1.0e-8
target_retention: 0.95
eval_every: 500
eval_episodes: 2
measured_interventions: 5
intervention_episodes: 2
variants:
  - agent: sac
  - {agent: sr-sac, period: 32_000}
  - {agent: redo, period: 16_000}
  - {agent: [r3-init, r3-auto], period: 3_200, beta: [1, 100]}
