"""The peer: transformers' Seq2SeqTrainer doing the job that `main.py -e 1 --num_beams 1` does.

It validates the starting model, trains one epoch, validates again, and saves a checkpoint and the best model.
`train.py` starts it with one JSON argument, and reads one JSON line from it.
"""

__lazy_modules__ = ["peft"]

import json
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
import peft
import sacrebleu
import torch
import transformers


class EpochTimer(transformers.TrainerCallback):
    seconds = 0.0

    def on_epoch_begin(self, *arguments: Any, **keywords: Any) -> None:
        self.started = time.monotonic()

    def on_epoch_end(self, *arguments: Any, **keywords: Any) -> None:
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        self.seconds += time.monotonic() - self.started


def build_trainer(job: dict[str, Any], callback: transformers.TrainerCallback) -> transformers.Seq2SeqTrainer:
    transformers.set_seed(job["seed"])
    # cuDNN's attention plans anew for each batch shape, which slows the peer down about sevenfold.
    torch.backends.cuda.enable_cudnn_sdp(False)
    tokenizer = transformers.AutoTokenizer.from_pretrained(job["model"])
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(job["model"], attn_implementation=job.get("attention"))
    collator = transformers.DataCollatorForSeq2Seq(tokenizer, model, pad_to_multiple_of=job.get("pad_to"))
    if job.get("lora"):
        model = peft.get_peft_model(model, peft.LoraConfig(task_type="SEQ_2_SEQ_LM", r=32, target_modules="all-linear"))
    train, valid = (
        [json.loads(line) for line in Path(job[name]).read_bytes().splitlines()] for name in ("train", "valid")
    )

    def encode_pairs(pairs: list[dict[str, str]]) -> list[dict[str, list[int]]]:
        sources = [job["prefix"] + pair["source"] for pair in pairs]
        encoded = tokenizer(sources, text_target=[pair["target"] for pair in pairs])
        return [{name: rows[index] for name, rows in encoded.items()} for index in range(len(pairs))]

    references = {tuple(row["labels"]): pair["target"] for row, pair in zip(encode_pairs(valid), valid, strict=True)}

    def compute_bleu(output: Any) -> dict[str, float]:
        ids = np.where(output.predictions < 0, tokenizer.pad_token_id, output.predictions)
        texts = tokenizer.batch_decode(ids, skip_special_tokens=True)
        # Length grouping reorders the validation set too, so each row finds its raw reference by its labels.
        in_order = [references[tuple(row[(row >= 0) & (row != tokenizer.pad_token_id)])] for row in output.label_ids]
        return {"bleu": sacrebleu.corpus_bleu(texts, [in_order]).score}

    arguments = {
        "num_train_epochs": 1,
        "per_device_train_batch_size": job["batch_size"],
        "learning_rate": job["learning_rate"],
        "warmup_steps": 0.05,
        "adam_beta2": 0.98,
        "seed": job["seed"],
        "use_cpu": not torch.cuda.is_available(),
        "eval_on_start": True,
        "eval_strategy": "epoch",
        "save_strategy": "epoch",
        "predict_with_generate": True,
        "generation_num_beams": 1,
        "generation_max_length": job["max_length"],
        "report_to": [],
        "disable_tqdm": True,
    }
    settings = transformers.Seq2SeqTrainingArguments(job["output"], **arguments | job.get("arguments", {}))
    return transformers.Seq2SeqTrainer(
        model,
        settings,
        collator,
        encode_pairs(train),
        encode_pairs(valid),
        tokenizer,
        compute_metrics=compute_bleu,
        callbacks=[callback],
    )


def main(job: dict[str, Any]) -> None:
    timer = EpochTimer()
    trainer = build_trainer(job, timer)
    trainer.train()
    trainer.save_model(str(Path(job["output"], "best")))
    examples = trainer.train_dataset
    result = {
        "train_tokens": sum(len(example["input_ids"]) + len(example["labels"]) for example in examples),
        "train_seconds": timer.seconds,
        "valid": {"bleu": [entry["eval_bleu"] for entry in trainer.state.log_history if "eval_bleu" in entry][-1]},
        "peak_gpu_gb": torch.cuda.max_memory_allocated() / 1e9 if torch.cuda.is_available() else None,
    }
    print(json.dumps(result))


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
