# The ready harnesses. Each keeps its own prompts and tools, and is only told where the model is and to ask nobody.
mini-swe-agent: &mini
  packages: [mini-swe-agent==2.4.6]
  command: >-
    MSWEA_GLOBAL_CONFIG_DIR="$TERMRISE_SCRATCH" "$TERMRISE_HARNESS/bin/mini" --agent-class default --cost-limit 0
    --model openai/policy --task="$TERMRISE_INSTRUCTION" --config mini.yaml
  env: {MSWEA_CONFIGURED: "true", MSWEA_COST_TRACKING: ignore_errors, LITELLM_LOCAL_MODEL_COST_MAP: "True"}
  finish: echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT

mini-swe-agent-text:
  <<: *mini
  command: >-
    MSWEA_GLOBAL_CONFIG_DIR="$TERMRISE_SCRATCH" "$TERMRISE_HARNESS/bin/mini" --agent-class default --cost-limit 0
    --model openai/policy --task="$TERMRISE_INSTRUCTION" --config mini_textbased.yaml --model-class litellm_textbased

codex:
  packages: [openai-codex-cli-bin==0.173.0]
  command: >-
    CODEX_HOME="$TERMRISE_SCRATCH" "$TERMRISE_HARNESS/packages/codex_cli_bin/bin/codex" exec --model policy
    --skip-git-repo-check --ephemeral --dangerously-bypass-approvals-and-sandbox
    -c model_provider=termrise -c model_providers.termrise.name=termrise
    -c model_providers.termrise.base_url="$OPENAI_BASE_URL" -c model_providers.termrise.env_key=OPENAI_API_KEY
    -c model_providers.termrise.stream_idle_timeout_ms=86400000 -c model_context_window="$TERMRISE_CONTEXT_TOKENS"
    -c web_search=disabled -c analytics.enabled=false -c features.plugins=false -- "$TERMRISE_INSTRUCTION"
