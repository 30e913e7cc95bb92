# `r3-auto` against its rivals, on seeds that had no part in its design. The fixed β are the best of
# `r3-period-reduced`, and a small one at `r3-auto`'s period.
env: HalfCheetah-v5
seed: [20, 21, 22, 23, 24, 25, 26, 27]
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
  - {agent: r3-init, period: 16_000, beta: 1}
  - {agent: [r3-init, r3-auto], period: 3_200, beta: 0.1}
