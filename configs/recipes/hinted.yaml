# The quickstart's model and tasks, with hints and example episodes in place of reference solutions.
extends: quickstart
rollout:
  max_reply_tokens: 24
stages:
  # A model this small finds almost nothing unaided, and cannot write or follow a runbook in prose.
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
    rewrite: &rewrite
      planner: extract
      executions: 3
      until_accepted: true
      temperature: 0.6
      show: stepwise
      examples: true
    sft: {lr: 1.0e-4, epochs: 2, batch_size: 8, max_per_family: 8, max_failed_commands: 0}
  - kind: rpr
    steps: 8
    tasks_per_step: 32
    rollouts_per_task: 2
    favour_mixed: true
    actor_lr: 1.5e-5
    critic:
      cold_start: true
      warmup_steps: 2
      calibration_steps: 1
      layers: 16  # with 8, it explains almost nothing
      lr: 2.0e-4
      head_lr: 5.0e-4
      minibatches: 4
  - kind: rsr
    discovery:
      scaffolds: [state-machine, plain, state-machine, retry, state-machine]
      attempts: 280
      rounds: 2
      enough_per_family: 6
      max_turns: 3
      hints: true
      examples: true
    rewrite: *rewrite
    sft: {lr: 5.0e-5, epochs: 1, batch_size: 8, max_per_family: 6, max_failed_commands: 0}
  - kind: rpr
    steps: 8
    tasks_per_step: 32
    rollouts_per_task: 2
    favour_mixed: true
    temperature: 1.15  # by now the policy is sharp, and would explore little at 1
    actor_lr: 1.5e-5
    critic: {calibration_steps: 1, lr: 2.0e-4, head_lr: 5.0e-4, minibatches: 4}
