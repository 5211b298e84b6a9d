"""Trains a tiny model with the Hugging Face Trainer, from the latest checkpoint if there is one.

    trainer.py DIRECTORY LAST_STEP

It saves after every step, and keeps the three newest checkpoints.
"""

import os
import sys

import torch
import transformers


def main(directory: str, last_step: str) -> None:
    config = transformers.GPT2Config(vocab_size=16, n_positions=8, n_embd=8, n_layer=1, n_head=1)
    arguments = transformers.TrainingArguments(
        output_dir=directory,
        max_steps=int(last_step),
        save_steps=1,
        save_total_limit=3,
        use_cpu=True,
        report_to=[],
    )
    samples = [{"input_ids": torch.arange(8), "labels": torch.arange(8)}] * 128
    model = transformers.GPT2LMHeadModel(config)
    trainer = transformers.Trainer(model, arguments, train_dataset=samples)
    trainer.train(resume_from_checkpoint=bool(os.listdir(directory)))


if __name__ == "__main__":
    main(*sys.argv[1:])
