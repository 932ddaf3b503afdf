"""The one episode loop. It serves discovery, re-execution, PPO and evaluation."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from ...configs.errors import SandboxError
from ...configs.harness import HarnessConfig
from ...configs.schema import RolloutConfig
from ...envs.env import Env, Observation
from ...envs.llm.openai_api import RequestFailed
from ...envs.tasks.task import Task
from ...envs.trajectory import Handoff, Stop, Trajectory, Turn, Verdict
from ...envs.wrappers.kinds import WrapperError
from ...envs.wrappers.stack import uses_reference
from .conversation import Conversation
from .episode import Episode
from .harness.agent import HarnessAgent
from .messages import Message, Reply, Sampling
from .policy import Policy
from .protocols.seam import LOOK, ReplyProtocol, shown
from .scaffolds import Scaffold

TEACHER_SCAFFOLD = "teacher/"  # before the scaffold's name


@dataclass(frozen=True)
class Job:
    task: Task
    seed: int
    sampling: Sampling
    scaffold: Callable[[], Scaffold] = Scaffold
    examples: Sequence[Message] = ()
    max_turns: int | None = None
    """In place of `rollout.max_turns`."""
    teacher: Policy | None = None
    """Plays in place of the policy."""
    harness: HarnessConfig | None = None
    """If unset, the seed chooses among those of `rollout.harness`."""


async def run_episode(
    job: Job, make_env: Callable[[Task], Env], policy: Policy, protocol: ReplyProtocol, config: RolloutConfig
) -> Episode:
    policy, task, scaffold = job.teacher or policy, job.task, job.scaffold()
    chat, harness = policy.open(job.sampling, job.seed), job.harness or config.harness_at(job.seed)
    agent: _OwnAgent | HarnessAgent
    if harness.is_own_loop:
        talk = Conversation(chat, protocol, job.examples, policy.max_context_tokens, config.summarise)
        agent = _OwnAgent(talk, protocol, scaffold)
    else:
        agent = HarnessAgent(harness, chat, scaffold, config, policy.max_context_tokens)
    instruction, env = task.instruction, None
    try:
        env = make_env(replace(task, bundle=harness) if harness.needs_installing else task)
        instruction = (written := await env.reset()).strip()
        stop = await agent.play(env, written, job.max_turns or config.max_turns)
        verdict = agent.explain(await env.verify())  # an episode that hit a limit is graded as it stands
    except WrapperError as error:
        stop, verdict = "wrapper", Verdict("error", reason=str(error))
    except (SandboxError, RequestFailed) as error:
        cause = f"the sandbox failed: {error}" if isinstance(error, SandboxError) else str(error)
        stop, verdict = "error", Verdict("error", reason=cause)
    finally:
        if env:
            await env.close()
    name = TEACHER_SCAFFOLD + scaffold.name if job.teacher else scaffold.name
    trajectory = replace(
        Trajectory(task.name, task.family, instruction, name, tuple(agent.turns), stop, verdict, agent.system),
        opening="" if agent.opening == instruction else agent.opening,
        wrappers=tuple(map(str, task.wrappers)),
        privileged=scaffold.privileged or uses_reference(task),
        harness=harness.name if config.harness or not harness.is_own_loop else "",
    )
    return Episode(trajectory, chat.segments, call_order=chat.call_order)


class _OwnAgent:
    """termrise's own loop. It carries out replies, and tells the model what came of them."""

    def __init__(self, talk: Conversation, protocol: ReplyProtocol, scaffold: Scaffold) -> None:
        self._talk, self._protocol, self._scaffold = talk, protocol, scaffold
        scaffold.finish = protocol.finish
        self.system, self.opening, self.turns = protocol.system, "", list[Turn]()

    async def play(self, env: Env, instruction: str, max_turns: int) -> Stop:
        self._env = env
        self.opening = await self._begin(instruction, self._scaffold.opening())
        while len(self.turns) < max_turns:
            reply, handoff = await self._talk.reply()
            if stop := await self._turn(reply, handoff) if reply else "tokens":
                return stop
        return "turns"

    def explain(self, verdict: Verdict) -> Verdict:
        return verdict

    async def _begin(self, instruction: str, aid: str) -> str:
        seen = await self._env.step(LOOK) if self._protocol.terminal else Observation("")
        self._talk.instruction, self._talk.screen, self._confirming = instruction, seen.screen, False
        self._talk.begin(opening := self._protocol.opening(instruction, seen.text), aid)
        return opening

    async def _turn(self, reply: Reply, handoff: Handoff | None) -> Stop | None:
        protocol, talk = self._protocol, self._talk
        action = protocol.parse(reply)
        turn = Turn(reply.text, action.commands, "", False, reply.reasoning, action.keys, action.claim, handoff)
        if action.complaint:
            return self._go_on(replace(turn, observation=action.complaint, failed=True))
        actions = (action.keys or LOOK) if protocol.terminal else action.commands
        seen = await self._env.step(actions) if actions else Observation("")
        if action.conditional and seen.failed:
            action, turn = replace(action, claim=False), replace(turn, claim=False)
        talk.screen = seen.screen or seen.text
        done = action.claim and (self._confirming or not protocol.confirms)
        self._confirming = action.claim and not done
        turn = replace(turn, observation=protocol.show(action, seen.text, self._confirming), failed=seen.failed)
        turn = replace(turn, outputs=seen.outputs if len(seen.outputs) > 1 else ())
        if done and not seen.stop and (refusal := await self._env.on_claim()):
            return self._go_on(replace(turn, observation=f"{turn.observation}\n{refusal}".lstrip(), outputs=()))
        if (done or seen.stop in ("time", "turns")) and (following := await self._env.advance()):  # limits are a step's
            return await self._next_step(turn, following)
        if not done and not seen.stop:
            return self._go_on(turn)
        self.turns.append(turn)
        if seen.stop or (objection := await self._scaffold.on_claim(self._env)) is None:
            return seen.stop or "claimed"
        talk.tell(shown(turn.observation), aid=objection)
        return None

    def _go_on(self, turn: Turn) -> Stop | None:
        self.turns.append(turn)
        self._talk.tell(shown(turn.observation), list(map(shown, turn.outputs)), self._scaffold.after(turn))
        return None

    async def _next_step(self, turn: Turn, instruction: str) -> Stop | None:
        if self._protocol.terminal:  # Terminus-2 starts a conversation for each step
            message = await self._begin(instruction, "")
        else:
            self._talk.instruction = instruction
            self._talk.tell(message := f"{turn.observation}\n\n{instruction}".strip())
        self.turns.append(replace(turn, observation=message, outputs=()))
        return None
