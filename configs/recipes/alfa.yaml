# InterCode-ALFA, imported as docs/how-to/import.md shows, through all five stages on a CPU with a vLLM server.
# Training sees no hint, example or reference: only the model's own successes.
model:
  name: HuggingFaceTB/SmolLM2-360M-Instruct
  freeze_embeddings: true
  freeze_layers: 16
  micro_batch_tokens: 1024
tasks:
  path: alfa-tasks
  test_share: 0.45
sandbox:
  command_timeout_s: 5
  max_output_bytes: 200
rollout:
  sampler: vllm
  one_line: true
  summarise: false
  max_turns: 1  # the benchmark asks for one command
  max_reply_tokens: 56
  max_context_tokens: 512
  concurrency: 128
vllm:
  arguments: [--block-size, "32"]  # with a CPU's 128, no prompt here is long enough to be cached
eval:
  temperature: 1.0
  top_p: 0.95
stages:
  - kind: rsr
    discovery: {scaffolds: [plain], attempts: 1000, temperature: 0.7}
    sft: {lr: 1.0e-4, epochs: 3, batch_size: 8, max_per_family: 10}
  - &rpr
    kind: rpr
    steps: 8
    tasks_per_step: 13
    rollouts_per_task: 6
    advantage: grpo
    max_staleness: 1
    actor_lr: 3.0e-5
  - kind: rsr
    discovery: {scaffolds: [plain], attempts: 800}
    sft: {lr: 7.0e-5, epochs: 2, batch_size: 8, max_per_family: 12}
  - *rpr
