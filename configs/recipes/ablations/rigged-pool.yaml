# From hard-five-stages: two tasks of each broad family, which the model has never met. Each rig stage fits their help anew.
extends: quickstart
tasks:
  builtin: {train: 1, broad: 38, test: 1, unseen_phrasing: 0, unseen_family: 0}
rollout:
  max_turns: 2
rig: {use_reference: true, wrappers: [reference-hint, head-start], rollouts: 4, rounds: 4, low: 0.1, high: 0.8, temperature: 1.0}
stages:
  - &first
    kind: rpr
    advantage: grpo
    steps: 1
    tasks_per_step: 39
    rollouts_per_task: 2
    success_weight: 1
    negative_weight: 0.1
    minibatches: 4
    actor_lr: 1.0e-4
  - kind: rig
  - &rpr {<<: *first, steps: 2}
  - kind: rig
  - *rpr
  - kind: rig
  - *rpr
