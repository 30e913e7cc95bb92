# As permuted-pendulum, on a MuJoCo body. The short horizon keeps the values sound.
env: Reacher-v5
family: small
common:
  task_steps: 3_000
  steps: 90_000
  warmup_steps: 300
  discount: 0.9
  target_retention: 0.98
  initial_temperature: 0.03
  task_observations: permute
  task_actions: permute
  task_keeps_heads: false
  task_keeps_temperature: false
