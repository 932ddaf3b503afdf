# The same with no evolution, and with as many tasks, references and episodes.
extends: evolved-pool.yaml
tasks:
  builtin: {train: 224}
stages:
  - {kind: sft, references: true, lr: 1.0e-4, epochs: 1, batch_size: 4}
  - kind: rpr
    steps: 4
    tasks_per_step: 32
    rollouts_per_task: 2
    success_weight: 0.5
    actor_lr: 3.0e-5
    critic: {cold_start: true, warmup_steps: 0, calibration_steps: 1, layers: 16, lr: 2.0e-4, head_lr: 5.0e-4, minibatches: 8}
