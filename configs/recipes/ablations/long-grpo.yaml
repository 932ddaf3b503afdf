# From that start: GRPO, which has no critic.
extends: long-start.yaml
stages:
  - kind: rpr
    advantage: grpo
    steps: 4
    tasks_per_step: 16
    rollouts_per_task: 4
    actor_lr: 2.0e-5
