# Its episodes have 200 steps, and a few dozen of them solve it.
common:
  steps: 10_000
  warmup_steps: 1_000
  eval_every: 1_000
