"""Runs a stage of the user's own, and makes what it returns fit for the stages after it."""

from dataclasses import replace
from pathlib import Path

from ...configs.errors import UserError
from ...configs.plugins import stage_class, users_code
from ...configs.stage_kinds import UserStageConfig
from ..run.checksums import CHECKSUMS
from ..run.run_dir import State
from ..stage import StageContext


class UserStage:
    def __init__(self, config: UserStageConfig, context: StageContext) -> None:
        self._config, self._named = config, f'{context.name}: "{config.kind}"'
        self._context = replace(context, collector=replace(context.collector, seeds_repeat=True))

    def run(self, state: State) -> State:
        context, models = self._context, self._context.models
        with users_code(self._named):
            after = stage_class(self._config.kind)(self._config.options, context).run(state)
        if not isinstance(after, State):
            raise UserError(f"{self._named} returned {after!r:.80}; make its run return the state, changed or not")
        if after.critic not in (None, state.critic) and not self._is_saved(after.critic, "critic"):
            raise UserError(f'{self._named} returned another critic; save it with context.models.save("critic", ...)')
        after = replace(after, actor=str(after.actor), critic=after.critic and Path(after.critic))
        if after.actor != state.actor:
            if not self._is_saved(after.actor, "actor"):  # then it is outside the run, or lacks the run's records
                with models.training():
                    after = replace(after, actor=models.save_actor(models.load_actor(after)))
            models.serve(after)
        return after

    def _is_saved(self, folder: str | Path | None, name: str) -> bool:
        return str(folder) == str(own := self._context.folder / name) and (own / CHECKSUMS).exists()
