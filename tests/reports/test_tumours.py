"""Separate tumours in one specimen. The answers are model-labelled."""

import pytest

from histonote import label_text

LUAD, LUSC, OTHER, UNTYPED, UNKNOWN = "100", "010", "000", "??0", "???"
TWO = "Tumor 1: Adenocarcinoma, 2 cm.\nTumor 2: Squamous cell carcinoma, 1 cm."


def read(diagnosis, key="A1 tumor 1; A2 tumor 2."):
    text = f"DIAGNOSIS:\nA. Lung, lobectomy:\n{diagnosis}\nGROSS DESCRIPTION:\nA. A lobe. {key}"
    return label_text(text, detector="rules")


def cells(labels):
    names = ("luad", "lusc", "benign")
    return "".join(str(labels[name].value) if name in labels else "?" for name in names)


@pytest.mark.parametrize(
    ("diagnosis", "first", "second"),
    [
        (TWO, LUAD, LUSC),
        (
            "Two carcinomas: adenocarcinoma (tumor 2) and small cell carcinoma (tumor 1).",
            OTHER,
            LUAD,
        ),
        ("The first tumor is an adenocarcinoma. The second tumor is a carcinoid.", LUAD, OTHER),
        ("- Mass #1 (2.5 cm):\n  Adenocarcinoma\n- Mass #2 (1 cm):\n  Carcinoid", LUAD, OTHER),
        ("TUMOR 1\nHistologic type: SCC\nTUMOR 2\nHistologic type: Adenocarcinoma", LUSC, LUAD),
        ("Tumor 1: Adenocarcinoma.\nTumor 2: Non-small cell carcinoma.", LUAD, UNTYPED),
        ("Tumor 1: Adenosquamous carcinoma.\nTumor 2: Adenocarcinoma.", UNTYPED, LUAD),
        ("Tumor 1: Adenocarcinoma.\nTumor 2: NSCLC.\nADDENDUM: Tumor 2 is SCC.", LUAD, LUSC),
        (f"{TWO}\nSYNOPTIC REPORT\nHistologic type: Adenocarcinoma", LUAD, LUSC),
        (f"{TWO}\nAMENDED DIAGNOSIS: Both tumors are adenocarcinoma.", LUAD, UNKNOWN),
        ("Tumor 1: Adenocarcinoma.\nTumor 2: Metastatic colonic adenocarcinoma.", UNKNOWN, OTHER),
        ("1. Adenocarcinoma, 2 cm.\n2. Typical carcinoid, 1 cm.", UNKNOWN, UNKNOWN),
        ("Adenocarcinoma with necrosis (2 cm) and typical carcinoid (1 cm).", UNKNOWN, UNKNOWN),
        ("Adenocarcinoma with a separate typical carcinoid.", UNKNOWN, UNKNOWN),
        ("Tumor 1: Adenocarcinoma.\nTumor 2: Metastatic melanoma.", LUAD, OTHER),
    ],
)
def test_a_block_has_its_own_tumours_labels(diagnosis, first, second):
    reading = read(diagnosis)

    assert [cells(each.labels) for each in reading.blocks] == [first, second]
    [specimen] = reading.specimens
    assert (specimen.tumours_differ, any(specimen.labels.values())) == (True, False)
    assert not reading.contradictions


@pytest.mark.parametrize(
    ("key", "first", "second"),
    [
        ("A1: mass #2\nA2: mass #1", LUSC, LUAD),
        ("A1, first nodule; A2, second nodule", LUAD, LUSC),
        ("Tumor 1: A1, Tumor 2: A2", LUAD, LUSC),
        ("Tumor 1 is submitted in A1 with pleura, tumor 2 in A2 with bronchus.", LUAD, LUSC),
        ("A1 adenocarcinoma; A2 squamous cell carcinoma", LUAD, LUSC),
        ("A1 tumor 1 and tumor 2; A2 tumor 2", UNTYPED, LUSC),
        ("A1 tumor 1; A2 nodule 2 cm from tumor 1", LUAD, UNKNOWN),
        ("A1 tumor 1; A2 nodule 1", LUAD, UNKNOWN),
        ("A1 tumor 2 cm from the margin; A2 tumor 1.5 cm", UNKNOWN, UNKNOWN),
        ("A1 larger mass; A2 smaller mass", LUAD, LUSC),
        ("A1 10 mm nodule; A2 mass (2.0 x 1.5 cm)", LUSC, LUAD),
        ("A1 1.8 cm mass; A2 larger mass, 1 cm", UNKNOWN, UNKNOWN),
        ("Tumor 1. A1. Tumor 2. A2.", UNKNOWN, UNKNOWN),
        ("Tumor 1 entirely: A1 tumor and pleura, tumor 2 entirely: A2 tumor", UNKNOWN, UNKNOWN),
    ],
)
def test_only_a_plain_key_places_a_tumour(key, first, second):
    assert [cells(each.labels) for each in read(TWO, key).blocks] == [first, second]


@pytest.mark.parametrize(
    ("diagnosis", "first", "second"),
    [
        ("- Adenocarcinoma, upper lobe.\n- Squamous cell carcinoma, lower lobe.", LUSC, LUAD),
        ("Lower lobe: Adenocarcinoma.\nUpper lobe: Typical carcinoid.", LUAD, OTHER),
        ("A 3 cm adenocarcinoma and a 12 mm typical carcinoid.", LUAD, OTHER),
        ("Adenocarcinoma (1.2 cm) and typical carcinoid (3 cm).", OTHER, LUAD),
        ("Adenocarcinoma, upper lobe, 3 cm. Carcinoid, lower lobe, 1.2 cm.", UNKNOWN, UNKNOWN),
        ("Adenocarcinoma, 3 cm. Carcinoid, 3 cm.", UNKNOWN, UNKNOWN),
        ("Adenocarcinoma, 3 cm. Carcinoid.", UNKNOWN, UNKNOWN),
    ],
)
def test_a_key_places_a_tumour_by_its_size_or_lobe(diagnosis, first, second):
    reading = read(diagnosis, "A1 lower lobe mass, 3 cm; A2 1.2 cm upper lobe nodule")

    assert [cells(each.labels) for each in reading.blocks] == [first, second]


def test_a_benign_lesion_is_known_by_its_size():
    reading = read("Adenocarcinoma, 3 cm. Hamartoma, 1 cm.", "A1 1 cm nodule; A2 mass")

    assert [each.tumour for each in reading.blocks] == [False, True]
    assert cells(reading.specimens[0].labels) == LUAD


def test_two_types_that_no_key_places_are_a_contradiction():
    assert read(TWO, "A1-A2 tumor").contradictions == ("both luad and lusc are stated",)


def test_two_adenocarcinomas_keep_their_own_patterns():
    reading = read("Two adenocarcinomas.\nTumor 1: acinar 100%.\nTumor 2: solid 60%, acinar 40%.")

    parts = (*reading.blocks, *reading.specimens)

    patterns = [(each.labels.get("acinar"), each.labels.get("solid")) for each in parts]
    assert patterns == [(2, 0), (1, 2), (1, None)]


@pytest.mark.parametrize(
    ("diagnosis", "labels"),
    [
        ("Adenosquamous carcinoma.\nAdenocarcinoma 60%.\nSquamous cell carcinoma 40%.", UNTYPED),
        ("Pleomorphic carcinoma with adenocarcinoma and spindle cell carcinoma.", OTHER),
        ("Adenocarcinoma with areas of large cell carcinoma.", LUAD),
        ("Adenocarcinoma. A separate focus of carcinoma is in the same lobe.", LUAD),
        ("Adenocarcinoma. Carcinoid tumorlet. Emphysema.", LUAD),
        ("Tumor 1: Adenocarcinoma.\nTumor 2: Adenocarcinoma.", LUAD),
        ("Two adenocarcinomas.\nTumor 1: well differentiated.\nTumor 2: 1 cm, with scar.", LUAD),
        ("Two adenocarcinomas.\nTumor 1: 2 cm. Pleura free of carcinoma.\nTumor 2: pT1a.", LUAD),
    ],
)
def test_one_type_or_a_combined_tumour_keeps_its_labels(diagnosis, labels):
    reading = read(diagnosis)

    assert [(cells(each.labels), each.tumours_differ) for each in reading.specimens] == [
        (labels, False)
    ]
    assert [(each.tumour, each.labels) for each in reading.blocks] == [(True, {})] * 2


@pytest.mark.parametrize(
    ("finding", "tumour"),
    [
        ("Necrotizing granuloma", False),
        ("Negative for malignancy", False),
        ("Atypical adenomatous hyperplasia", None),
    ],
)
def test_a_second_nodule_may_be_no_tumour(finding, tumour):
    reading = read(f"Nodule 1: Adenocarcinoma.\nNodule 2: {finding}.", "A1 nodule 1; A2 nodule 2")

    assert [each.tumour for each in reading.blocks] == [True, tumour]
    assert cells(reading.specimens[0].labels) == LUAD
