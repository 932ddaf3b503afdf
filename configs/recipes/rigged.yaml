# Goes on from the quickstart's model: trains, wraps the tasks that were always or never solved, and trains on those.
extends: quickstart
model:
  name: runs/quickstart/stages/rpr-2/actor
tasks:
  builtin: {train: 12, test: 28, unseen_phrasing: 0, unseen_family: 0}
rig:
  rounds: 4
  temperature: 1.0
stages:
  - &rpr {kind: rpr, advantage: grpo, steps: 2, tasks_per_step: 12, rollouts_per_task: 4, actor_lr: 5.0e-6}
  - kind: rig
  - *rpr
