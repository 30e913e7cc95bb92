family: mujoco
