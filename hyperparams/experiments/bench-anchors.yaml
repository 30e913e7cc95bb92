# Plain SAC, and an agent that starts anew at each task, on the sequences of `zoo bench`.
seed: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9]
variants:
  - {agent: sac, env: [permuted-pendulum, permuted-cartpole, drifting-pendulum, steady-cheetah]}
  - {agent: sr-sac, env: [permuted-pendulum, permuted-cartpole]}
  - {agent: sr-sac, env: drifting-pendulum, task_boundaries: told}
