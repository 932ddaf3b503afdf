# Every method in one run. First: termrise tasks reconstruct runs/quickstart/stages/rpr-2/episodes.atif.jsonl --out rebuilt
extends: quickstart
tasks:
  path: [builtin, rebuilt]
  weights: [4, 1]
  # Logs of built-in tasks share the wording of the held-out ones. Leave this key out when the logs are of other work.
  overlap_words: null
  test_share: 0
  builtin: {train: 168, validation: 112}
pool: {scheduler: lineage, active: 64, block: 4, evolve_ahead: true}
evolve: {effort: low}
rig: {rounds: 4, temperature: 1.0}
steer: {max_minutes: 90, mastered: 0.7}
stages:
  - kind: rsr
    discovery:
      scaffolds: [state-machine, plain, state-machine, retry, state-machine, state-machine, state-machine]
      attempts: 504
      rounds: 2
      enough_per_family: 10
      max_turns: 3
      temperature: 0.6
      hints: true
      examples: true
    rewrite: {planner: extract, executions: 3, until_accepted: true, temperature: 0.6, show: stepwise, examples: true}
    sft: {lr: 1.0e-4, epochs: 2, batch_size: 8, max_per_family: 8, max_failed_commands: 0}
  - kind: rpr
    steps: 12
    tasks_per_step: 32
    rollouts_per_task: 2
    actor_lr: 1.5e-5
    critic: {warmup_steps: 2, calibration_steps: 1, layers: 16, lr: 2.0e-4, head_lr: 5.0e-4, minibatches: 4}
  - {kind: evolve, which: mastered, max_tasks: 32}
  - {kind: rig, max_tasks: 16}
