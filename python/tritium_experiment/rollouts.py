"""The tool-calling loop. Training and evaluation share it, so that DEV measures what was trained."""

from dataclasses import dataclass, field
from typing import Any

from tritium_experiment.chat import Chat, tool_result
from tritium_experiment.gym.client import Session
from tritium_experiment.policy import Policy
from tritium_experiment.tasks import Task


@dataclass(frozen=True)
class Limits:
    # In tokens, counting tool results as well as what the model writes.
    max_completion_length: int
    max_tool_calling_iterations: int


@dataclass
class Rollout:
    task: str
    prompt_ids: list[int]
    completion_ids: list[int] = field(default_factory=list)
    # 1 for a token that the model sampled, 0 for one that a tool's result put there.
    sampled: list[int] = field(default_factory=list)
    calls: list[dict[str, Any]] = field(default_factory=list)
    reward: float = 0.0
    solved: bool = False

    def extend(self, ids: list[int], *, sampled: bool) -> None:
        self.completion_ids += ids
        self.sampled += [int(sampled)] * len(ids)


def _take_turn(rollout: Rollout, session: Session, turn: list[int], chat: Chat, room: int) -> bool:
    """Returns whether the episode continues. `room` is the tokens left, or 0 if no more calls are allowed."""
    message = chat.parse(rollout.prompt_ids + rollout.completion_ids, turn)
    rollout.extend(turn, sampled=True)
    has_stopped = turn[-1] in chat.stop_ids
    if has_stopped and message["calls"] and room > len(turn):
        results = []
        for call in message["calls"]:
            output = session.call(call.get("name"), call.get("arguments"))
            rollout.calls.append({"call": repr(call), "output": output})
            results.append(tool_result(call.get("name"), output))
        following = chat.after_call(results)
        if room > len(turn) + len(following):
            rollout.extend(following, sampled=False)
            return True
    finished = has_stopped and not message["calls"]
    rollout.reward, rollout.solved = session.verify(message["content"], finished=finished)
    return False


def roll_out(policy: Policy, gym: str, tasks: list[Task], limits: Limits) -> list[Rollout]:
    rollouts = [Rollout(task["id"], policy.chat.task_prompt(task["question"])) for task in tasks]
    active = [(rollout, Session(gym, task)) for rollout, task in zip(rollouts, tasks, strict=True)]
    calls_left = limits.max_tool_calling_iterations
    while active:
        contexts = [rollout.prompt_ids + rollout.completion_ids for rollout, _ in active]
        rooms = [limits.max_completion_length - len(rollout.completion_ids) for rollout, _ in active]
        turns = policy.continue_all(contexts, rooms)
        active = [
            (rollout, session)
            for (rollout, session), turn, room in zip(active, turns, rooms, strict=True)
            if _take_turn(rollout, session, turn, policy.chat, room if calls_left > 0 else 0)
        ]
        calls_left -= 1
    return rollouts
