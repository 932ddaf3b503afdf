# A 135M model through SFT on a few references, and then RSR and RPR twice, on a CPU or one GPU.
run:
  deterministic: true
model:
  name: HuggingFaceTB/SmolLM2-135M-Instruct
  freeze_embeddings: true
  freeze_layers: 12
  micro_batch_tokens: 1024
parallel:
  ranks: 1
sandbox:
  command_timeout_s: 2
  max_output_bytes: 200
rollout:
  one_line: true
  summarise: false
  max_turns: 4
  max_reply_tokens: 32
  max_context_tokens: 1536
  concurrency: 256
eval:
  temperature: 1.0
  top_p: 0.95
stages:
  # A model this small finds almost nothing unaided. This is the only help that it gets.
  - {kind: sft, references: true, references_per_family: 3, lr: 1.0e-4, epochs: 6, batch_size: 4}
  - kind: rsr
    discovery: {scaffolds: [plain], attempts: 280, retries: 3, temperature: 1.2}
    sft: {lr: 1.0e-4, epochs: 2, batch_size: 4, max_per_family: 5, max_failed_commands: 0}
  - kind: rpr
    steps: 7
    tasks_per_step: 32
    retries: 3
    favour_mixed: true
    temperature: 1.1
    actor_lr: 4.0e-5
    critic:
      cold_start: true
      warmup_steps: 0
      calibration_steps: 1
      layers: 16  # with 8, it explains almost nothing
      lr: 2.0e-4
      head_lr: 5.0e-4
      minibatches: 4
  - kind: rsr
    discovery: {scaffolds: [plain], attempts: 160, rounds: 2, retries: 3, favour_mixed: true, temperature: 1.1}
    sft: {lr: 7.0e-5, epochs: 2, batch_size: 4, max_per_family: 12, max_failed_commands: 0}
  - kind: rpr
    steps: 4
    tasks_per_step: 32
    retries: 3
    favour_mixed: true
    temperature: 1.1
    actor_lr: 2.0e-5
    critic: {calibration_steps: 0, lr: 2.0e-4, head_lr: 5.0e-4, minibatches: 4}
