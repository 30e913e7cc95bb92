# Settings for every supervised benchmark. A benchmark's file overrides this one, and a method's
# section overrides every `common` section.

common:
  optimizer: sgd
  learning_rate: 0.01
  adam_eps: 1.0e-8
  batch_size: 16
  hidden_units: 100
  hidden_layers: 2
  precision: float32 # At these sizes, converting the weights costs more than bfloat16 saves.

l2-init: &penalty
  strength: 1.0e-2
wasserstein: *penalty
