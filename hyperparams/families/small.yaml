# Shared by the sequences that take a minute or two.
common:
  device: cpu
  hidden_units: 64
  hidden_layers: 2
  actor_units: null
  batch_size: 64
  learning_rate: 1.0e-3
  final_learning_rate: null
  decay_updates: null
  adam_eps: 1.0e-8
  replay_ratio: 4
  action_repeat: 1
  eval_every: 10_000
  eval_episodes: 2
  measured_interventions: 0

injection-actor: &injection
  period: 100_000
injection-critic: *injection
injection-both: *injection

redq: &redq # one update of the actor for each step
  actor_delay: 4
droq: *redq
