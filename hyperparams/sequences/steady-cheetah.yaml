# Nothing changes, and plain SAC keeps improving: this shows what a method costs where none is
# needed. The tasks only cut the run into stretches. An action lasts four times as long as usual.
env: cheetah-run
family: small
common:
  env_kwargs: {environment_kwargs: {control_timestep: 0.04}}
  task_steps: 2_500
  steps: 30_000
  warmup_steps: 500
  discount: 0.95
  target_retention: 0.99
  initial_temperature: 0.1
  task_keeps_buffer: true
  task_boundaries: hidden
  period: 4_000
