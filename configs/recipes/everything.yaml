# Every method in one run. First: termrise tasks reconstruct runs/quickstart/stages/rpr-2/episodes.atif.jsonl --out rebuilt
extends: quickstart
tasks:
  path: [builtin, rebuilt]
  weights: [4, 1]
  # Logs of built-in tasks share the wording of the held-out ones. Leave this key out when the logs are of other work.
  overlap_words: null
  test_share: 0
  builtin: {train: 168, validation: 56, test: 112, unseen_phrasing: 0, unseen_family: 0}
rollout: {max_turns: 6}
pool: {scheduler: lineage, active: 64, block: 4, evolve_ahead: true}
evolve: {effort: low}
rig: {rollouts: 4, rounds: 4, temperature: 1.1}
steer: {max_minutes: 40, mastered: 0.7}
stages:
  - {kind: sft, references: true, references_per_family: 3, lr: 1.0e-4, epochs: 6, batch_size: 4}
  - kind: rsr
    discovery: {scaffolds: [plain], attempts: 160, rounds: 2, retries: 3, temperature: 1.1}
    sft: {lr: 7.0e-5, epochs: 2, batch_size: 4, max_per_family: 5, max_failed_commands: 0}
  - kind: rpr
    steps: 5
    tasks_per_step: 32
    retries: 2
    guidance: {references: true}  # for evolved tasks, which the model seldom passes unaided
    temperature: 1.1
    actor_lr: 2.0e-5
    critic: {warmup_steps: 0, calibration_steps: 1, layers: 16, lr: 2.0e-4, head_lr: 5.0e-4, minibatches: 4}
  - {kind: evolve, which: mastered, max_tasks: 32}
  - {kind: rig, max_tasks: 16}
