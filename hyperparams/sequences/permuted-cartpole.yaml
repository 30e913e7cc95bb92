# As permuted-pendulum, on a MuJoCo body. An action lasts eight times as long as usual, and that
# short horizon keeps the values sound.
env: cartpole-swingup
family: small
common:
  env_kwargs: {environment_kwargs: {control_timestep: 0.08}}
  task_steps: 5_000
  steps: 75_000
  warmup_steps: 500
  replay_ratio: 3
  learning_rate: 3.0e-3
  discount: 0.9
  target_retention: 0.98
  initial_temperature: 0.1
  task_observations: permute
  task_actions: permute
  task_keeps_heads: false
  task_keeps_temperature: false
