# From RSR-1: the five stages' second RSR, four times, in place of their other three.
extends: five-stages.yaml
stages:
  - &rsr
    kind: rsr
    discovery:
      scaffolds: [state-machine, plain, state-machine, retry, state-machine]
      attempts: 280
      rounds: 2
      enough_per_family: 6
      max_turns: 3
      hints: true
      examples: true
    rewrite: {planner: extract, executions: 3, until_accepted: true, temperature: 0.6, show: stepwise, examples: true}
    sft: {lr: 5.0e-5, epochs: 1, batch_size: 8, max_per_family: 6, max_failed_commands: 0}
  - *rsr
  - *rsr
  - *rsr
