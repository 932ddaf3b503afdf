# A 135M model through all five stages, on two CPU cores or one GPU.
run:
  deterministic: true
model:
  name: HuggingFaceTB/SmolLM2-135M-Instruct
  freeze_embeddings: true
  micro_batch_tokens: 448
sandbox:
  command_timeout_s: 2
  max_output_bytes: 200
rollout:
  one_line: true
  max_turns: 4
  max_reply_tokens: 28
  max_context_tokens: 1024
  concurrency: 64
eval:
  temperature: 0.7
stages:
  - kind: rsr
    discovery:
      scaffolds: [state-machine, plain, state-machine, retry, state-machine, state-machine]
      attempts: 672
      rounds: 3
      enough_per_family: 10
      temperature: 0.7
      hints: true
      examples: true
    rewrite: &rewrite
      planner: extract
      executions: 3
      until_accepted: true
      temperature: 0.5
      show: stepwise
      examples: true
    sft: {lr: 1.0e-4, batch_size: 8, max_per_family: 10, max_failed_commands: 0}
  - kind: rpr
    steps: 10
    tasks_per_step: 16
    rollouts_per_task: 4
    favour_mixed: true
    temperature: 0.8
    actor_lr: 1.5e-5
    critic: {cold_start: true, warmup_steps: 2, calibration_steps: 1, layers: 8, lr: 1.0e-4, head_lr: 1.0e-3, minibatches: 4}
