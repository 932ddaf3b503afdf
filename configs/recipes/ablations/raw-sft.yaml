# RSR-1 without rewriting. Discovery gets the episodes that re-execution would have had.
extends: five-stages.yaml
stages:
  - kind: rsr
    discovery:
      scaffolds: [state-machine, plain, state-machine, retry, state-machine, state-machine, state-machine]
      attempts: 700
      rounds: 2
      enough_per_family: 10
      max_turns: 3
      temperature: 0.6
      hints: true
      examples: true
    rewrite: {enabled: false}
    sft: {lr: 1.0e-4, epochs: 2, batch_size: 8, max_per_family: 8, max_failed_commands: 0}
