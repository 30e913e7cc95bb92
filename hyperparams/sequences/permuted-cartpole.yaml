# As permuted-pendulum, on a MuJoCo body. The short horizon keeps the values sound.
env: cartpole-swingup
family: small
common:
  action_repeat: 8
  task_steps: 40_000
  steps: 800_000
  warmup_steps: 4_000
  eval_every: 200_000
  log_every: 4_000
  replay_ratio: 3
  discount: 0.9
  target_retention: 0.98
  initial_temperature: 0.8
  task_observations: permute
  task_actions: permute
  task_keeps_heads: false
  task_keeps_temperature: false
