import json
import random

import pytest
from encoder_inputs import write_tiny_bert

TITLES = ["History", "Family History", "Plan", "Allergies", "Medications", "Assessment"]
BODIES = ["cough for a week.", "none known.", "rest and fluids.", "no change."]
WORDS = " ".join([*TITLES, *BODIES, "Physical Exam Lungs Heart clear"]).replace(".", "").split()


@pytest.fixture(scope="session")
def encoder(tmp_path_factory):
    return write_tiny_bert(tmp_path_factory.mktemp("encoder"), WORDS)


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
