# The same, after rigging. The rigger's rollouts take the place of four steps.
extends: fixed-pool.yaml
rig: {rollouts: 4, rounds: 2, temperature: 1.0}
stages:
  - {kind: rig, max_tasks: 20}
  - kind: rpr
    steps: 8
    tasks_per_step: 32
    rollouts_per_task: 2
    actor_lr: 1.5e-5
    critic: {calibration_steps: 1, lr: 2.0e-4, head_lr: 5.0e-4, minibatches: 4}
