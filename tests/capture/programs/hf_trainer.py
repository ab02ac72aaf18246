"""A Hugging Face Trainer that accumulates four batches for each step. `tokenize_slowly` is to blame.

Its arguments are a folder, and perhaps the number of the loader's workers.
"""

import sys
import time

import torch
import transformers


def tokenize_slowly(rows):
    time.sleep(0.04 if sys.argv[2:] else 0.02)
    tokens = torch.stack(rows)
    return {"input_ids": tokens, "labels": tokens}


transformers.set_seed(0)
config = transformers.GPT2Config(
    vocab_size=32, n_positions=8, n_embd=8, n_layer=1, n_head=1, bos_token_id=0, eos_token_id=0
)
arguments = transformers.TrainingArguments(
    sys.argv[1],
    max_steps=120 if sys.argv[2:] else 60,
    gradient_accumulation_steps=4,
    per_device_train_batch_size=2,
    dataloader_num_workers=int(sys.argv[2]) if sys.argv[2:] else 0,
    use_cpu=True,
    save_strategy="no",
    report_to=[],
    disable_tqdm=True,
    remove_unused_columns=False,
)
trainer = transformers.Trainer(
    transformers.GPT2LMHeadModel(config),
    arguments,
    data_collator=tokenize_slowly,
    train_dataset=list(torch.randint(32, (1000, 8))),
)
trainer.remove_callback(transformers.PrinterCallback)  # it prints times
result = trainer.train()
print(result.global_step, f"{result.training_loss:.5f}")
