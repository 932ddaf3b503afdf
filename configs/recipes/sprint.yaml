# The RSR of `hinted`, cut to what gains most in the first few minutes, and run twice.
extends: hinted
tasks:
  builtin: {unseen_phrasing: 0, unseen_family: 0}
stages:
  - &rsr
    kind: rsr
    discovery:
      scaffolds: [state-machine]
      attempts: 196
      max_turns: 3
      temperature: 0.6
      hints: true
      examples: true
    rewrite: {planner: extract, executions: 1, temperature: 0.6, show: stepwise, examples: true}
    sft: {lr: 1.0e-4, epochs: 3, batch_size: 8, max_per_family: 5, max_failed_commands: 0}
  - *rsr
