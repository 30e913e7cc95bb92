# Settings for every environment. An environment's own file overrides this one, and an agent's
# section overrides every `common` section. The tables are those of the R3 paper's appendix A.

common:
  steps: 100_000
  replay_ratio: 8
  eval_every: 5_000
  eval_episodes: 10
  # Table 1. It prints 1e5 warm-up steps, the whole run; the SR-SAC code that it follows uses 1e4.
  warmup_steps: 10_000
  discount: 0.99
  batch_size: 256
  learning_rate: 3.0e-4
  adam_beta1: 0.9
  adam_beta2: 0.999
  adam_eps: 1.5e-4
  activation: relu
  hidden_units: 256
  hidden_layers: 2
  initial_temperature: 1.0
  buffer_size: 1_000_000
  target_retention: 0.995

r3-init: &r3 # Table 2
  period: 51_200
  beta: 1.0
  reset_batch_size: 2048
r3-new: *r3
r3-redraw: *r3

redo: # Table 3
  period: 256_000
  threshold: 0.0
  reset_batch_size: 256

sr-sac: # Table 4
  period: 2_560_000

injection-actor: &injection # Table 5
  period: 256_000
  hidden_layers: 3
  replay_ratio: 16
injection-critic: *injection
injection-both: *injection

# The baselines, as in their authors' code. families/control.yaml has what differs on DeepMind Control.
redq: &redq
  replay_ratio: 20
  actor_delay: 20
  warmup_steps: 5_000
  adam_eps: 1.0e-8
droq: *redq

crossq:
  replay_ratio: 1
  actor_delay: 3
  warmup_steps: 5_000
  hidden_units: 2048
  actor_units: 256
  learning_rate: 1.0e-3
  adam_beta1: 0.5
  adam_eps: 1.0e-8

simba:
  replay_ratio: 2
  warmup_steps: 5_000
  hidden_units: 512
  hidden_layers: 2
  actor_units: 128
  learning_rate: 1.0e-4
  weight_decay: 1.0e-2
  adam_eps: 1.0e-8
  initial_temperature: 0.01

simba-v2:
  replay_ratio: 2
  warmup_steps: 5_000
  hidden_units: 512
  hidden_layers: 2
  actor_units: 128
  learning_rate: 1.0e-4
  final_learning_rate: 5.0e-5
  adam_eps: 1.0e-8
  initial_temperature: 0.01

bro:
  replay_ratio: 10
  warmup_steps: 2_500
  hidden_units: 512
  hidden_layers: 2
  actor_units: 256
  batch_size: 128
  weight_decay: 1.0e-4
  adam_eps: 1.0e-8
