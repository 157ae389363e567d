import json
import random
import string

import pytest

TITLES = ["History", "Family History", "Plan", "Allergies", "Medications", "Assessment"]
BODIES = ["cough for a week.", "none known.", "rest and fluids.", "no change."]
WORDS = " ".join([*TITLES, *BODIES, "Physical Exam Lungs Heart clear"]).replace(".", "").split()


@pytest.fixture(scope="session")
def encoder(tmp_path_factory):
    """A tiny random BERT with a cased vocabulary and no tokenizer settings."""
    import torch
    from transformers import BertConfig, BertModel

    folder = tmp_path_factory.mktemp("encoder")
    letters = string.ascii_letters + string.digits + "é"
    pieces = [*letters, *string.punctuation, *(f"##{letter}" for letter in letters), *WORDS]
    vocabulary = list(dict.fromkeys(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *pieces]))
    (folder / "vocab.txt").write_text("\n".join(vocabulary), encoding="utf-8")
    torch.manual_seed(0)
    config = BertConfig(
        vocab_size=len(vocabulary),
        hidden_size=16,
        num_hidden_layers=1,
        num_attention_heads=2,
        intermediate_size=16,
        max_position_embeddings=48,
    )
    BertModel(config).save_pretrained(folder)
    return folder


@pytest.fixture(scope="session")
def notes(tmp_path_factory):
    rng, path = random.Random(0), tmp_path_factory.mktemp("notes") / "notes.jsonl"
    with path.open("w") as file:
        for number in range(20):
            sections = [f"{title}:\n{rng.choice(BODIES)}" for title in rng.choices(TITLES, k=9)]
            sections += ["Physical Exam:\nLungs: clear.\nHeart: no change."] * 2
            rng.shuffle(sections)
            file.write(json.dumps({"id": number, "text": "\n\n".join(sections)}) + "\n")
    return path
