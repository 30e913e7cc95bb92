# `r3-reference`, at the size of `comparison-reduced`, with a second task.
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
period: 3_200
beta: 100
variants:
  - agent: [r3-init, r3-new, r3-redraw]
  - {agent: [r3-init, r3-new], env: walker-stand}
