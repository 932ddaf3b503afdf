# termrise's side of the race against TRL: one attempt at each family, with hints and examples, and SFT on those that pass.
extends: sprint
stages:
  - kind: rsr
    discovery: {scaffolds: [state-machine], attempts: 28, max_turns: 3, temperature: 0.2, hints: true, examples: true}
    rewrite: {enabled: false}
    sft: {lr: 2.0e-4, epochs: 5, batch_size: 2, max_failed_commands: 0}
