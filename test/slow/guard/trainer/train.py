"""A tiny generated model under the real Trainer. With a file `die`, it is killed in mid-save."""

import os
import signal
from pathlib import Path

import torch
from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainerCallback, TrainingArguments
from tritium_trainer import TritiumCallback, last_checkpoint


class Killer(TrainerCallback):
    def on_save(self, args: TrainingArguments, state: object, control: object, **_: object) -> None:
        unfinished = Path(args.output_dir, "checkpoint-6", "model.safetensors")
        if args.process_index == 0 and Path("die").exists() and unfinished.exists():
            Path("die").unlink()
            unfinished.write_bytes(b"torn")
            os.kill(os.getpid(), signal.SIGKILL)


def main(checkpoints: str, model_folder: str) -> None:
    torch.manual_seed(0)
    rows = [{"input_ids": ids, "labels": ids} for ids in torch.randint(32, (48, 8))]
    shape = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    model = LlamaForCausalLM(LlamaConfig(vocab_size=32, attention_dropout=0.1, **shape))
    args = TrainingArguments(
        output_dir=checkpoints,
        use_cpu=True,
        max_steps=10,
        per_device_train_batch_size=2,
        learning_rate=0.01,
        logging_steps=1,
        eval_strategy="steps",
        eval_steps=2,
        save_steps=2,
        save_total_limit=2,
        # The earliest is the best, so it must outlive newer ones.
        metric_for_best_model="epoch",
        greater_is_better=False,
        disable_tqdm=True,
        report_to=[],
    )
    trainer = Trainer(
        model=model,
        args=args,
        train_dataset=rows,
        eval_dataset=rows[:4],
        compute_metrics=lambda _: {"epoch": trainer.state.global_step},
        callbacks=[Killer(), TritiumCallback()],
    )
    trainer.train(resume_from_checkpoint=last_checkpoint(args.output_dir))
    trainer.save_model(model_folder)
