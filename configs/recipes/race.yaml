# termrise's side of the race against TRL: two attempts at each family, with hints and examples, and SFT on those that pass.
extends: sprint
stages:
  - kind: rsr
    discovery: {scaffolds: [state-machine], attempts: 56, max_turns: 3, temperature: 0.2, hints: true, examples: true}
    rewrite: {enabled: false}
    sft: {lr: 2.0e-4, epochs: 4, batch_size: 2, max_failed_commands: 0}
