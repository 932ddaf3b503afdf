# Teaches a 135M model to work in mini-swe-agent, then trains it there with PPO. demonstrate.py writes the data.
run: {dir: runs/mini-swe-agent}
model:
  name: HuggingFaceTB/SmolLM2-135M-Instruct
  freeze_embeddings: true
  freeze_layers: 12
tasks:
  builtin:
    families: [create-file, make-folder, copy-file, delete-file, rename-file, make-executable]
    train: 48
    test: 18
    unseen_phrasing: 0
    unseen_family: 0
rollout:
  harness: mini-swe-agent-text
  concurrency: 2  # the harness takes seconds of a core to start
  max_turns: 3
  max_reply_tokens: 48
  max_context_tokens: 2048
eval: {temperature: 0.7}
stages:
  - {kind: sft, data: build/mini-swe-agent.jsonl, lr: 2.0e-4, epochs: 1, batch_size: 2}
  - kind: rpr
    steps: 2
    tasks_per_step: 6
    actor_lr: 5.0e-6
    critic: {cold_start: true, warmup_steps: 0, calibration_steps: 1, layers: 16, lr: 2.0e-4}
