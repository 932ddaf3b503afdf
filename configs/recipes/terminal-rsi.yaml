# Terminal-RSI's released PPO settings, for a 27B model on 16 nodes of eight 140 GiB GPUs. On each node four train and
# four sample. The defaults of `kind: rpr` hold most of those settings; docs/how-to/scaling.md lists what differs here.
# This has not run on a GPU. Give it your tasks with tasks.path=FOLDER, and start it with launch/slurm.sbatch.
cluster: {nodes: 16, gpus_per_node: 8, gpu_memory_gib: 140}
model:
  name: Qwen/Qwen3.5-27B
  device: cuda
  activations: recompute
  micro_batch_tokens: 262144
parallel: {strategy: zero3, sequence_parallel: 4, mlp_tiles: 4}
tasks: {path: [], validation_share: 0.05}
sandbox: {command_timeout_s: 600}  # a step waits for all of its episodes
rollout:
  protocol: terminus-2
  thinking: "off"  # so that an episode is one sequence
  sampler: vllm
  max_context_tokens: 262144
  max_reply_tokens: 8192
  max_turns: 500
  concurrency: 512
vllm: {replicas: 1, tensor_parallel: 4}
eval: {top_p: 0.95, repeats: 4}
stages:
  - &rsr
    kind: rsr
    discovery: {attempts: 14598}
    sft: {batch_tokens: 4194304}  # a pack for each group of four ranks
  - kind: rpr
    reward: fdr
    max_staleness: 1
    critic: {cold_start: true, warmup_steps: 12}  # one pass over 3,000 tasks
  - *rsr
  - kind: rpr
    max_staleness: 1
    actor_lr: 1.0e-7
