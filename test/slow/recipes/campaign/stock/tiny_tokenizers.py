"""Trains a small tokenizer of each kind that the supported models come with, and tokenises texts with them.

python tiny_tokenizers.py train TEXT FOLDER        writes FOLDER/KIND/tokenizer.json
python tiny_tokenizers.py encode TOKENIZER TEXT... prints the ids of each whole text, as JSON
"""

import json
import sys
from pathlib import Path

from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers

VOCABULARY = 700
SPECIAL = ["<|endoftext|>", "<s>", "</s>", "<unk>"]
UPPER, LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
TEKKEN = (
    rf"[^\r\n\p{{L}}\p{{N}}]?{UPPER}*{LOWER}+|[^\r\n\p{{L}}\p{{N}}]?{UPPER}+{LOWER}*"
    r"|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)


def with_digits(digits: str) -> str:
    return (
        rf"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{{L}}\p{{N}}]?\p{{L}}+|{digits}"
        r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
    )


def by_regex(pattern: str) -> pre_tokenizers.PreTokenizer:
    byte_level = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    return pre_tokenizers.Sequence([pre_tokenizers.Split(Regex(pattern), "isolated"), byte_level])


def byte_level(text: str, splitter: pre_tokenizers.PreTokenizer, ignore_merges: bool = False) -> Tokenizer:
    tokenizer = Tokenizer(models.BPE(ignore_merges=ignore_merges))
    tokenizer.pre_tokenizer = splitter
    tokenizer.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=VOCABULARY, special_tokens=SPECIAL, initial_alphabet=alphabet, show_progress=False
    )
    tokenizer.train_from_iterator([text], trainer)
    return tokenizer


def byte_fallback(text: str) -> Tokenizer:
    """As Llama 2's: trained on words, but run on the whole text as if it were one."""
    draft = Tokenizer(models.BPE(unk_token="<unk>", byte_fallback=True))
    draft.pre_tokenizer = pre_tokenizers.Metaspace()
    byte_tokens = [f"<0x{byte:02X}>" for byte in range(256)]
    trainer = trainers.BpeTrainer(
        vocab_size=VOCABULARY, special_tokens=SPECIAL + byte_tokens, limit_alphabet=90, show_progress=False
    )
    draft.train_from_iterator([text], trainer)
    definition = json.loads(draft.to_str())
    definition |= {"added_tokens": definition["added_tokens"][: len(SPECIAL)], "pre_tokenizer": None}
    tokenizer: Tokenizer = Tokenizer.from_str(json.dumps(definition))
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1, 0)]
    tokenizer.decoder = decoders.Sequence(steps)
    return tokenizer


def train(text: str) -> dict[str, Tokenizer]:
    gpt2 = pre_tokenizers.ByteLevel(add_prefix_space=False)
    kinds = {
        "gpt2": byte_level(text, gpt2),
        "smollm": byte_level(text, pre_tokenizers.Sequence([pre_tokenizers.Digits(True), gpt2])),
        "llama3": byte_level(text, by_regex(with_digits(r"\p{N}{1,3}")), ignore_merges=True),
        "qwen": byte_level(text, by_regex(with_digits(r"\p{N}"))),
        "tekken": byte_level(text, by_regex(TEKKEN), ignore_merges=True),
        "llama2": byte_fallback(text),
        "metaspace": byte_fallback(text),
    }
    kinds["qwen"].normalizer = normalizers.NFC()
    kinds["llama2"].normalizer = normalizers.Sequence(
        [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
    )
    kinds["metaspace"].pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    for kind in ("llama3", "llama2", "metaspace"):
        kinds[kind].post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
    return kinds


def main() -> None:
    action, first, *rest = sys.argv[1:]
    if action == "encode":
        tokenizer = Tokenizer.from_file(first)
        texts = [Path(path).read_text(encoding="utf-8") for path in rest]
        print(json.dumps([tokenizer.encode(text, add_special_tokens=False).ids for text in texts]))
        return
    for kind, tokenizer in train(Path(first).read_text(encoding="utf-8")).items():
        folder = Path(rest[0], kind)
        folder.mkdir(parents=True)
        tokenizer.save(str(folder / "tokenizer.json"))


if __name__ == "__main__":
    main()
