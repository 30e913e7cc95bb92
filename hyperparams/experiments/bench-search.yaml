# Three values of each method's main setting, on a seed that the leaderboard does not use.
# The one with the best mean score goes into families/small.yaml.
env: [permuted-pendulum, permuted-cartpole, drifting-pendulum, steady-cheetah]
seed: 200
variants:
  - {agent: [sr-sac, layer-reset, fire], period: [4_000, 16_000, 64_000]}
  - {agent: [injection-actor, injection-critic, injection-both], period: [25_000, 50_000, 100_000]}
  - {agent: [r3-init, r3-new, r3-redraw], beta: [0.1, 10, 1000]}
  - {agent: [redo, regrama], threshold: [0.01, 0.1, 0.3]}
  - {agent: adalin, activation: [relu, tanh, elu]}
  - {agent: shrink-perturb, shrink: 0.95, perturb: 0.05}
  - {agent: shrink-perturb, shrink: 0.8, perturb: 0.2}
  - {agent: shrink-perturb, shrink: 0.5, perturb: 0.5}
  - {agent: [l2-init, wasserstein, spectral, parseval], strength: [1.0e-5, 1.0e-4, 1.0e-3]}
  - {agent: cbp, replacement_rate: [1.0e-5, 1.0e-4, 1.0e-3]}
  - {agent: nap, norm_decay: [1.0e-5, 1.0e-4, 1.0e-3]}
  - {agent: weight-clip, kappa: [3, 6, 12]}
