"""Trainings that are signalled at a chosen point, and the same ones left alone outside tritium."""

import atexit
import multiprocessing
import os
import signal
import sys
from pathlib import Path
from typing import Any

import torch
from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainerCallback, TrainingArguments
from tritium_trainer import TritiumCallback, last_checkpoint

STEP_EVALUATION = {"eval_strategy": "steps", "eval_steps": 2}
BEST = {"load_best_model_at_end": True, "metric_for_best_model": "nearness"}

# The hook and the step at which the signal comes, and the arguments. An epoch has 4 steps.
CASES: dict[str, tuple[str, int, dict[str, Any]]] = {
    "accumulating": ("on_substep_end", 2, {"save_strategy": "no"}),
    "end-of-epoch": ("on_step_begin", 3, {"save_strategy": "epoch", "eval_strategy": "epoch"}),
    "saved-then-evaluating": ("on_prediction_step", 4, {"save_steps": 2, "eval_strategy": "epoch"}),
    "evaluating": ("on_prediction_step", 6, {**STEP_EVALUATION, "dataloader_num_workers": 1}),
    "evaluating-the-best": ("on_prediction_step", 6, {**STEP_EVALUATION, **BEST, "save_strategy": "best"}),
    "jit": ("on_substep_end", 4, {"enable_jit_checkpoint": True, "save_only_model": True}),
    "last-step": ("on_step_begin", 9, {}),
    "workers": ("on_step_begin", 0, {"dataloader_num_workers": 2, "dataloader_prefetch_factor": 1}),
    "warned": ("on_step_begin", 6, {}),
}


def train(name: str, place: str, arguments: dict[str, Any], *callbacks: TrainerCallback) -> None:
    torch.manual_seed(0)
    rows = [{"input_ids": ids, "labels": ids} for ids in torch.randint(32, (16, 8))]
    shape = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    args = TrainingArguments(
        output_dir=f"{place}/{name}",
        use_cpu=True,
        max_steps=10,
        per_device_train_batch_size=2,
        per_device_eval_batch_size=2,
        gradient_accumulation_steps=2,
        learning_rate=0.01,
        lr_scheduler_type="constant",
        disable_tqdm=True,
        report_to=[],
        **arguments,
    )
    trainer = Trainer(
        model=LlamaForCausalLM(LlamaConfig(vocab_size=32, attention_dropout=0.1, **shape)),
        args=args,
        train_dataset=rows,
        eval_dataset=rows[:8],
        # It draws a random number, as sampling would. Step 6 is the best.
        compute_metrics=lambda _: {"nearness": torch.rand(1).item() - abs(trainer.state.global_step - 6)},
        callbacks=[TritiumCallback(), *callbacks],
    )
    trainer.train(resume_from_checkpoint=last_checkpoint(args.output_dir))
    trainer.save_model(f"{place}-models/{name}")


def at(hook: str, step: int, act: Any) -> TrainerCallback:  # noqa: ANN401
    def call(_args: object, state: Any, *_: object, **__: object) -> None:  # noqa: ANN401
        if state.global_step == step:
            act()

    callback = TrainerCallback()
    setattr(callback, hook, call)
    return callback


def forked(work: Any, *arguments: object) -> int | None:  # noqa: ANN401
    child = multiprocessing.get_context("fork").Process(target=work, args=arguments)
    child.start()
    child.join()
    return child.exitcode


def plain(name: str, arguments: dict[str, Any]) -> None:
    os.environ["TRITIUM_EVENTS"] = ""
    train(name, "plain", arguments)


def signalled(name: str) -> None:
    """As under Slurm, the workers get the signal too, and not from their parent."""
    hook, step, arguments = CASES[name]
    number = "USR1" if name == "warned" else "TERM"

    def send() -> None:
        pids = [os.getpid(), *(child.pid for child in multiprocessing.active_children())]
        os.system(f"kill -{number} {' '.join(map(str, pids))}")

    train(name, "kept", arguments, at(hook, step, send))


def every_case() -> None:
    is_first = not Path("plain").exists()
    for name, (_, _, arguments) in CASES.items():
        if is_first:
            assert forked(plain, name, arguments) == 0
            with Path("statuses").open("a") as statuses:
                print(name, forked(signalled, name), Path("kept-models").exists(), file=statuses)
        else:
            assert forked(train, name, "kept", arguments) == 0
    sys.exit(is_first)


def paused() -> None:
    """Under torchrun. In the first attempt the ranks wait in step 3, until the test has paused the run."""
    arguments = {"dataloader_num_workers": 1}
    if os.environ["TRITIUM_ATTEMPT"] != "1":
        train("ranks", "kept", arguments)
        plain("ranks", arguments)
        return

    def wait() -> None:
        # Only the last rank gets the signal in time, so the first must learn of the stop from it.
        if os.environ["RANK"] == "0":
            signal.signal(signal.SIGTERM, lambda *_: None)
        reader, writer = os.pipe2(os.O_NONBLOCK)
        signal.set_wakeup_fd(writer)
        with Path("starts").open("a") as starts:
            print(os.getpid(), file=starts)
        os.set_blocking(reader, True)
        while os.read(reader, 1)[0] != signal.SIGTERM:
            pass

    atexit.register(print, "exiting after the save", flush=True)
    train("ranks", "kept", arguments, at("on_step_begin", 2, wait))


def carried() -> None:
    """Leaves checkpoints 2 to 10 as another run would have, or goes on from them."""
    if not Path("plain").exists():
        assert forked(plain, "carried", {"save_steps": 2}) == 0
        sys.exit(1)
    Path("found").write_text(str(last_checkpoint("kept/carried")))
    train("carried", "kept", {"save_steps": 2})


def stranger() -> None:
    Path("found-by-stranger").write_text(str(last_checkpoint("kept/carried")))


globals()[sys.argv[1]]()
