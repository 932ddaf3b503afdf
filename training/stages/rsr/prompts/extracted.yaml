# The parts of a model-free runbook that do not depend on the task.
goal: Finish the task as it is stated.
checks: [Read each command's output before the next.]
recovery: ["If a command fails, correct it and run it again."]
pitfalls: ["Words in capitals are placeholders. Fill them in from the task or from output."]
