# The same tasks without wrappers. Its further steps play about as many episodes as the rigger does.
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
