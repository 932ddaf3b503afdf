# Goes on from the quickstart's model, on a pool whose lineages evolve as they are mastered.
extends: quickstart
model:
  name: runs/quickstart/stages/rpr-2/actor
tasks:
  builtin: {train: 56, test: 28, unseen_phrasing: 0, unseen_family: 0}
pool:
  scheduler: lineage
  active: 8
  advance_above: 0.9  # 8 of 8: a task at 7 of 8 still teaches
  evolve_ahead: true
evolve:
  effort: low
rollout:
  max_turns: 5
stages:
  - kind: rpr
    advantage: grpo
    steps: 8
    tasks_per_step: 8
    rollouts_per_task: 8
    actor_lr: 5.0e-6
