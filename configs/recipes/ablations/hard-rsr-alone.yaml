# From its RSR-1: three more RSR stages, with as many episodes as its other three stages play.
extends: hard-five-stages.yaml
stages:
  - &rsr
    kind: rsr
    discovery: {scaffolds: [plain], attempts: 160, temperature: 0.7}
    sft: {lr: 1.0e-4, epochs: 1, batch_size: 4, max_failed_commands: 0}
  - *rsr
  - *rsr
