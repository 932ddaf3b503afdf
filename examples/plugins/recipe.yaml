# All four plug-ins in one run:  PYTHONPATH=examples/plugins termrise train examples/plugins/recipe.yaml
extends: smoke
run:
  dir: runs/plugins
stages:
  - kind: my_stage:RejectionSampling
    attempts: 8
  - kind: rpr
    steps: 2
    tasks_per_step: 2
    rollouts_per_task: 3
    reward: my_reward:tidy
    advantage: my_estimator:leave_one_out
    loss: my_loss:cispo
