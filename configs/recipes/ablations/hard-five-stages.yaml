# The quickstart's five stages, on tasks of which most have four steps. The benchmark gives the tasks.
extends: quickstart
tasks:
  test_share: 0.005
  overlap_words: null
rollout:
  max_turns: 8
stages:
  - {kind: sft, references: true, references_per_family: 3, lr: 2.0e-4, epochs: 3, batch_size: 2}
  - &rsr
    kind: rsr
    discovery: {scaffolds: [plain], attempts: 120, temperature: 0.7}
    sft: {lr: 1.0e-4, epochs: 1, batch_size: 4, max_failed_commands: 0}
  - &rpr
    kind: rpr
    steps: 5
    tasks_per_step: 40
    temperature: 0.7
    negative_weight: 0.1
    minibatches: 4
    actor_lr: 3.0e-5
    critic: {cold_start: true, warmup_steps: 0, calibration_steps: 1, layers: 16, lr: 2.0e-4, head_lr: 5.0e-4, minibatches: 8}
  - *rsr
  - <<: *rpr
    steps: 4
    critic: {calibration_steps: 0, lr: 2.0e-4, head_lr: 5.0e-4, minibatches: 8}
