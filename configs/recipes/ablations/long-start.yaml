# From the evolved pool: a start on tasks of four steps, of which the model passes almost none. The benchmark gives the tasks.
extends: quickstart
tasks:
  test_share: 0.03
  overlap_words: null
rollout:
  max_turns: 8
stages:
  - {kind: sft, references: true, references_per_family: 3, lr: 1.0e-4, epochs: 1, batch_size: 2}
