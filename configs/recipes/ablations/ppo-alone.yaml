# From the base model, with as many episodes as the five stages play.
extends: five-stages.yaml
stages:
  - kind: rpr
    steps: 34
    tasks_per_step: 32
    rollouts_per_task: 2
    favour_mixed: true
    actor_lr: 1.5e-5
    critic: {cold_start: true, warmup_steps: 2, calibration_steps: 1, layers: 16, lr: 2.0e-4, head_lr: 5.0e-4, minibatches: 4}
