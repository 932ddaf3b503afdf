# The same, after rigging. The rigger's rollouts take the place of six steps.
extends: fixed-pool.yaml
rig: {rollouts: 4, rounds: 6, use_reference: true, temperature: 1.0}  # with 2 rounds, almost no task is wrapped
stages:
  - {kind: rig, max_tasks: 18}
  - kind: rpr
    steps: 6
    tasks_per_step: 32
    rollouts_per_task: 2
    actor_lr: 1.5e-5
    critic: {calibration_steps: 1, lr: 2.0e-4, head_lr: 5.0e-4, minibatches: 4}
