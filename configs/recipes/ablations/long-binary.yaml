# From that start: PPO with the binary reward.
extends: long-start.yaml
stages:
  - kind: rpr
    reward: binary
    steps: 4
    tasks_per_step: 16
    rollouts_per_task: 4
    actor_lr: 2.0e-5
    critic: {calibration_steps: 0, lr: 2.0e-4, head_lr: 5.0e-4, minibatches: 8}
