# Two rounds of RSR and RPR on a few easy families: a check that everything runs, not a way to a good agent.
extends: hinted
model:
  freeze_layers: 0
tasks:
  builtin:
    families: [create-file, make-folder, copy-file, delete-file, make-executable, noted-delete]
    train: 48
    test: 12
    unseen_phrasing: 0
    unseen_family: 0
rollout:
  max_turns: 3
  max_reply_tokens: 16
stages:
  - &rsr
    kind: rsr
    discovery: {attempts: 24, temperature: 0.5, hints: true, examples: true}
    rewrite: {planner: extract, executions: 1, temperature: 0.5, show: stepwise, examples: true}
    sft: {lr: 1.0e-4, epochs: 2, batch_size: 4, max_per_family: 2}
  - kind: rpr
    steps: 2
    tasks_per_step: 6
    rollouts_per_task: 2
    actor_lr: 1.0e-5
    critic: {cold_start: true, warmup_steps: 1, calibration_steps: 1, layers: 4, lr: 1.0e-4, head_lr: 1.0e-3}
  - *rsr
  - kind: rpr
    steps: 2
    tasks_per_step: 6
    rollouts_per_task: 2
    actor_lr: 1.0e-5
    critic: {calibration_steps: 1, lr: 1.0e-4, head_lr: 1.0e-3}
