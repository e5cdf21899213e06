"""GRPO on a LoRA adapter, from step 0 or a checkpoint up to a given step. The stage seals what is saved."""

import json
import math
import signal
from dataclasses import asdict
from pathlib import Path
from typing import Any

from datasets import Dataset
from peft import LoraConfig
from transformers import PrinterCallback, TrainerCallback, TrainerControl, TrainerState, TrainingArguments
from trl.trainer.grpo_config import GRPOConfig
from trl.trainer.grpo_trainer import GRPOTrainer

from tritium_experiment import runtime
from tritium_experiment.chat import Chat, load_tokenizer
from tritium_experiment.link import Job, say
from tritium_experiment.merge import check_mergeable
from tritium_experiment.policy import Policy, load_model
from tritium_experiment.rollouts import Limits, roll_out
from tritium_experiment.state_digests import state_digests

EVIDENCE_FILE = "rollout-evidence.jsonl"
METRICS = {
    "reward": "reward",
    "loss": "loss",
    "kl": "kl",
    "grad_norm": "grad_norm",
    "frac_reward_zero_std": "flat_groups",
}


class Rollouts:
    """Samples for the trainer, and keeps a line of evidence for each rollout since step 0."""

    def __init__(self, job: Job, chat: Chat) -> None:
        training = job["config"]["training"]
        self._gym = job["gym"]
        self._chat = chat
        self._tasks = {task["id"]: task for task in job["tasks"]}
        self._limits = Limits(training["max_completion_length"], training["max_tool_calling_iterations"])
        self.evidence = bytearray(Path(job["resume"], EVIDENCE_FILE).read_bytes() if job["resume"] else b"")

    def __call__(self, prompts: list[str], trainer: GRPOTrainer) -> dict[str, Any]:
        policy = Policy(trainer.model, self._chat, trainer.temperature)
        rollouts = roll_out(policy, self._gym, [self._tasks[name] for name in prompts], self._limits)
        for rollout in rollouts:
            line = json.dumps(
                {"step": trainer.state.global_step + 1, **asdict(rollout)}, separators=(",", ":")
            )
            self.evidence += f"{line}\n".encode()
        return {
            "prompt_ids": [rollout.prompt_ids for rollout in rollouts],
            "completion_ids": [rollout.completion_ids for rollout in rollouts],
            "env_mask": [rollout.sampled for rollout in rollouts],
            "logprobs": None,
            "verified_reward": [rollout.reward for rollout in rollouts],
        }


def gym_reward(verified_reward: list[float], **_: object) -> list[float | None]:
    return list(verified_reward)


class Schedule(TrainerCallback):
    """Reports each step, and saves at the interval, at the last step and on SIGTERM."""

    def __init__(self, job: Job, rollouts: Rollouts) -> None:
        self._interval = job["interval"]
        self._stop_step = job["stop_step"]
        self._rollouts = rollouts
        self.is_terminated = False

    def terminate(self, *_: object) -> None:
        self.is_terminated = True

    def on_step_end(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: object
    ) -> None:
        control.should_training_stop = state.global_step >= self._stop_step or self.is_terminated
        control.should_save = control.should_training_stop or state.global_step % self._interval == 0

    def on_log(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **given: object
    ) -> None:
        logs = given["logs"]
        if not isinstance(logs, dict) or "reward" not in logs:
            return
        metrics = {name: float(logs[key]) for key, name in METRICS.items() if key in logs}
        if not all(map(math.isfinite, metrics.values())):
            raise FloatingPointError(f"step {state.global_step} diverged: {metrics}")
        say("step", step=state.global_step, metrics=metrics)

    def on_save(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: object
    ) -> None:
        checkpoint = Path(str(args.output_dir), f"checkpoint-{state.global_step}")
        (checkpoint / EVIDENCE_FILE).write_bytes(self._rollouts.evidence)
        say("saved", step=state.global_step, state=state_digests(checkpoint))


def arguments(job: Job) -> GRPOConfig:
    config = job["config"]
    training = config["training"]
    return GRPOConfig(
        output_dir=job["output"],
        seed=config["seed"],
        use_cpu=config["device"] == "cpu",
        max_steps=training["max_steps"],
        learning_rate=training["learning_rate"],
        lr_scheduler_type="constant",
        optim="adamw_torch",
        beta=training["beta"],
        temperature=training["temperature"],
        max_completion_length=training["max_completion_length"],
        num_generations=training["num_generations"],
        # Each step samples its own groups, so no rollout is held over a checkpoint.
        per_device_train_batch_size=training["num_generations"],
        gradient_accumulation_steps=training["tasks_per_step"],
        shuffle_dataset=False,
        pad_to_multiple_of=None,
        activation_checkpointing=config["device"] == "cuda",
        # The model is already in its dtype, and PEFT keeps the adapter in float32.
        bf16=False,
        disable_dropout=True,
        dataloader_pin_memory=False,
        save_strategy="no",
        logging_steps=1,
        logging_nan_inf_filter=False,
        disable_tqdm=True,
        report_to="none",
    )


def task_order(job: Job) -> Dataset:
    """Returns the whole schedule as one epoch, since a new epoch draws random numbers that a resume skips."""
    training, tasks = job["config"]["training"], job["tasks"]
    turns = range(training["max_steps"] * training["tasks_per_step"])
    return Dataset.from_dict({"prompt": [tasks[turn % len(tasks)]["id"] for turn in turns]})


def run(job: Job) -> None:
    config = job["config"]
    runtime.start(config["device"])
    chat = Chat(load_tokenizer(job["tokenizer"]), job["chat"], config["chat_template_kwargs"])
    rollouts = Rollouts(job, chat)
    schedule = Schedule(job, rollouts)
    trainer = GRPOTrainer(
        model=load_model(config["model"]["path"], config["device"], config["dtype"]),
        args=arguments(job),
        train_dataset=task_order(job),
        processing_class=chat.tokenizer,
        peft_config=LoraConfig(task_type="CAUSAL_LM", **config["lora"]),
        reward_funcs=gym_reward,
        rollout_func=rollouts,
        callbacks=[schedule],
    )
    check_mergeable(trainer.model, config["model"]["path"])
    trainer.remove_callback(PrinterCallback)
    signal.signal(signal.SIGTERM, schedule.terminate)
    trainer.train(resume_from_checkpoint=job["resume"])
