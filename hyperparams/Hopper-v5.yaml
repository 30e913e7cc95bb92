family: mujoco

redq: &mbpo # a target entropy of −1
  entropy_per_action: -0.3333
droq: *mbpo
