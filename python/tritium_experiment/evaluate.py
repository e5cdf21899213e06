"""Scores one model on agent tasks and math problems. The stage writes the reports."""

from typing import Any

import torch

from tritium_experiment import runtime
from tritium_experiment.answers import final_number, is_right
from tritium_experiment.chat import Chat, load_tokenizer
from tritium_experiment.link import Job, say
from tritium_experiment.policy import Policy, load_model
from tritium_experiment.rollouts import Limits, roll_out

INSTRUCTION = "Solve the problem. End your reply with #### and the number."

Row = dict[str, Any]


def agent_results(policy: Policy, spec: Job, tasks: list[Any], gym: str) -> list[Row]:
    limits = Limits(spec["sampling"]["max_new_tokens"], spec["max_tool_calling_iterations"])
    return [
        {
            "id": rollout.task,
            "score": rollout.reward,
            "solved": rollout.solved,
            "completion": policy.chat.decode(rollout.completion_ids),
        }
        for rollout in roll_out(policy, gym, tasks, limits)
    ]


def math_results(policy: Policy, spec: Job, problems: list[Row]) -> list[Row]:
    chat = policy.chat
    prompts = [chat.plain_prompt(f"{problem['question']}\n\n{INSTRUCTION}") for problem in problems]
    turns = policy.continue_all(prompts, [spec["sampling"]["max_new_tokens"]] * len(prompts))
    results = []
    for problem, prompt, turn in zip(problems, prompts, turns, strict=True):
        reply = chat.parse(prompt, turn)["content"]
        solved = is_right(reply, problem["answer"])
        results.append(
            {
                "id": problem["id"],
                "score": float(solved),
                "solved": solved,
                "answer": final_number(reply),
                "completion": chat.decode(turn),
            }
        )
    return results


def run(job: Job) -> None:
    runtime.start(job["device"])
    chat = Chat(load_tokenizer(job["tokenizer"]), job["chat"], job["chat_template_kwargs"])
    model = load_model(job["model"], job["device"], job["dtype"])
    for index, evaluation in enumerate(job["evaluations"]):
        spec, items = evaluation["spec"], evaluation["items"]
        policy = Policy(model, chat, spec["sampling"]["temperature"])
        for start in range(0, len(items), spec["batch_size"]):
            # Each batch has its own seed, so a report does not depend on what was sampled before it.
            torch.manual_seed(spec["sampling"]["seed"] * len(items) + start)
            batch = items[start : start + spec["batch_size"]]
            if spec["kind"] == "agent":
                results = agent_results(policy, spec, batch, job["gym"])
            else:
                results = math_results(policy, spec, batch)
            say("results", evaluation=index, results=results)
