# From RPR-2: more RPR on a pool so small that much of it is mastered.
extends: five-stages.yaml
tasks:
  builtin: {train: 56}
stages:
  - kind: rpr
    steps: 12
    tasks_per_step: 32
    rollouts_per_task: 2
    actor_lr: 1.5e-5
    critic: {calibration_steps: 1, lr: 2.0e-4, head_lr: 5.0e-4, minibatches: 4}
