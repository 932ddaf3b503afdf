# The unrigged pool, with guided starts along the references that the rigger may use.
extends: rigged-pool.yaml
stages:
  - kind: rpr
    advantage: grpo
    steps: 16
    tasks_per_step: 39
    rollouts_per_task: 2
    success_weight: 1
    negative_weight: 0.1
    minibatches: 4
    actor_lr: 1.0e-4
    guidance: {references: true, share: 0.5}
