# Goes on from the quickstart's model: evolves its tasks for three generations, and learns them from their references and by PPO.
extends: quickstart
model:
  name: runs/quickstart/stages/rpr-2/actor
tasks:
  builtin: {train: 56, test: 28, unseen_phrasing: 0, unseen_family: 0}
evolve:
  effort: low
rollout:
  max_turns: 8
stages:
  - {kind: evolve, generations: 3}
  # The model seldom passes a task with one more step than it has seen, so rewards alone would teach it little.
  - {kind: sft, references: true, lr: 1.0e-4, epochs: 1, batch_size: 4}
  - kind: rpr
    steps: 4
    tasks_per_step: 32
    rollouts_per_task: 2
    success_weight: 0.5
    actor_lr: 3.0e-5
    critic: {cold_start: true, warmup_steps: 0, calibration_steps: 1, layers: 16, lr: 2.0e-4, head_lr: 5.0e-4, minibatches: 8}
