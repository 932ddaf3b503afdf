"""Rejection sampling: fine-tune on the attempts that passed. In a recipe: `{kind: my_stage:RejectionSampling}`."""

from pydantic import BaseModel

from termrise import Job, Sampling, SftConfig, StageContext, State, examples_of, fine_tune


class RejectionSampling:
    class Config(BaseModel):
        attempts: int = 64
        temperature: float = 1.0
        lr: float = 1e-5

    def __init__(self, config: Config, context: StageContext) -> None:
        self.config, self.context = config, context

    def run(self, state: State) -> State:
        return fine_tune(state, SftConfig(lr=self.config.lr), self.context, self.successes)

    def successes(self):
        context, sampling = self.context, Sampling(self.config.temperature)
        tasks = context.pool.draw(self.config.attempts, context.seed("draw"))
        episodes = context.collector.play([Job(task, context.seed(n), sampling) for n, task in enumerate(tasks)])
        passed = [episode for episode in episodes if episode.trajectory.verdict.success]
        context.recorder.log("sampling", {"episodes": len(episodes), "pass_rate": len(passed) / len(episodes)})
        return examples_of(passed)
