# A full 8B actor and critic at 32,768 tokens, on one node of eight 80 GiB GPUs: six train while two sample.
# This has not run on a GPU. Give it your tasks with tasks.path=FOLDER.
cluster: {gpus_per_node: 8, gpu_memory_gib: 79}
model:
  name: Qwen/Qwen3-8B
  device: cuda
  activations: offload
  micro_batch_tokens: 32768
parallel: {strategy: zero3, mlp_tiles: 4}
tasks: {path: [], validation_share: 0.05}
sandbox: {command_timeout_s: 300}  # a step waits for all of its episodes
rollout:
  protocol: terminus-2
  sampler: vllm
  max_context_tokens: 32768
  max_reply_tokens: 8192  # with the reasoning
  max_turns: 100
  concurrency: 256
eval: {repeats: 4}
vllm: {replicas: 2}
stages:
  - &rsr
    kind: rsr
    sft: {batch_tokens: 393216}  # two packs for each rank
  - kind: rpr
    tasks_per_step: 128
    max_staleness: 1
    trust_region: 0.2
    critic: {cold_start: true}
  - *rsr
  - kind: rpr
    tasks_per_step: 128
    max_staleness: 1
    trust_region: 0.2
    actor_lr: 1.0e-7
