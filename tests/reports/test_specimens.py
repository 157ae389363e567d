"""Each specimen and block keeps its own diagnosis. The answers are model-labelled."""

import pytest

from histonote import label_text

LUAD, LUSC, BENIGN, CLEAR, OTHER, UNKNOWN = "100", "010", "001", "00?", "000", "???"
TWO_BIOPSIES = """DIAGNOSIS:
A. Lung, right upper lobe, biopsy: Atypical cells.
B. Lung, right lower lobe, biopsy: Adenocarcinoma.
"""
NODE_AND_LOBE = """DIAGNOSIS:
A. Lymph node, level 7: Negative for carcinoma.
B. Lung, lobectomy: {}.
"""


def cells(labels):
    names = ("luad", "lusc", "benign")
    return "".join(str(labels[name].value) if name in labels else "?" for name in names)


def read(text):
    """The report's labels, and then each specimen's."""
    reading = label_text(text, detector="rules")
    assert not reading.contradictions
    return [cells(each.labels) for each in (reading, *reading.specimens)]


@pytest.mark.parametrize(
    "addendum",
    [
        "Deeper levels and p40 on block A1 show squamous cell carcinoma.",
        "Deeper levels on block A1 show squamous cell carcinoma.",
        "Deeper levels of part A show squamous cell carcinoma.",
        "Squamous cell carcinoma is present in recuts (A2).",
        "Cassettes A1-A2 were stained. The cells express p40. This is squamous cell carcinoma.",
        "A1: Squamous cell carcinoma.",
        "Block A1 shows squamous cell carcinoma and block B1 shows adenocarcinoma.",
        "There is adenocarcinoma in B1, and there is squamous cell carcinoma in A1.",
        "Block A1, unlike block B1, shows squamous cell carcinoma.",
    ],
)
def test_an_addendum_about_a_block_is_about_its_specimen(addendum):
    assert read(f"{TWO_BIOPSIES}ADDENDUM: {addendum}") == ["??0", LUSC, LUAD]


@pytest.mark.parametrize(
    ("revision", "first"),
    [
        ("ADDENDUM: Stains on block A1 show typical carcinoid.", OTHER),
        ("ADDENDUM: Block A1 is suspicious for squamous cell carcinoma.", UNKNOWN),
        ("AMENDED DIAGNOSIS: Block A1 shows a granuloma. There is no malignancy.", BENIGN),
        ("ADDENDUM: EGFR testing on block B1 found no mutation.", UNKNOWN),
    ],
)
def test_it_leaves_another_specimens_tumour_standing(revision, first):
    assert read(TWO_BIOPSIES + revision) == [LUAD, first, LUAD]


@pytest.mark.parametrize(
    ("addendum", "node"),
    [
        ("Deeper levels of block A1 show metastatic adenocarcinoma.", LUAD),
        ("Levels were cut from A1. They show metastatic adenocarcinoma.", LUAD),
        ("Cytokeratin on block A1 shows isolated tumor cells.", UNKNOWN),
        ("Cytokeratin on block A1 is negative for tumor.", CLEAR),
    ],
)
def test_an_addendum_can_find_tumour_in_a_negative_node(addendum, node):
    text = NODE_AND_LOBE.format("Adenocarcinoma") + f"ADDENDUM: {addendum}"

    assert read(text) == [LUAD, node, LUAD]


def test_a_nodes_block_does_not_take_what_is_said_next_of_the_tumour():
    text = NODE_AND_LOBE.format("Non-small cell carcinoma")
    text += "ADDENDUM: GMS on block A1 is negative. The tumor is best classified as adenocarcinoma."

    assert read(text) == [LUAD, CLEAR, LUAD]


def test_a_numbered_specimens_block():
    text = TWO_BIOPSIES.replace("A. ", "1. ").replace("B. ", "2. ")

    assert read(f"{text}ADDENDUM: Slide 1B shows squamous cell carcinoma.") == ["??0", LUSC, LUAD]


@pytest.mark.parametrize("name", [" (specimen #{})", " (part {})", ", specimen {}"])
def test_a_specimens_number_may_follow_its_name(name):
    text = f"""DIAGNOSIS:
Lung, left lower lobe, wedge{name.format(1)}: Hamartoma.
Lung, left upper lobe, lobectomy{name.format(2)}: Squamous cell carcinoma."""

    assert read(text) == [LUSC, BENIGN, LUSC]
    assert [each.id for each in label_text(text, detector="rules").specimens] == ["1", "2"]


@pytest.mark.parametrize(
    ("line", "others"),
    [
        ("Lymph node, level 7, excision: Negative for carcinoma.", [LUAD, CLEAR]),
        ("Station 4R lymph node - benign.", [LUAD, CLEAR]),
        ("Bronchial margin, excision: Negative for tumor.", [LUAD, CLEAR]),
        ("Right lower lobe: Granuloma.", [LUAD, BENIGN]),
        ("Lung, right lower lobe, wedge: Adenocarcinoma.", []),
        ("Bronchial resection margin: Negative.\nLymph nodes: Negative.", []),
        ("Uninvolved right lung: Emphysema.\nProcedure: Lobectomy", []),
    ],
)
def test_specimens_without_letters_are_listed_if_they_differ(line, others):
    text = f"DIAGNOSIS:\nLung, right upper lobe, lobectomy: Adenocarcinoma.\n{line}"

    assert read(text) == [LUAD, *others]


@pytest.mark.parametrize(
    ("nodes", "tumour"),
    [
        ("Nodes negative.", False),
        ("Nodes and margins clear.", False),
        ("No tumor in five lymph nodes (0/5).", False),
        ("Hilar nodes negative. One peribronchial node is positive.", None),
        ("Metastatic carcinoma in hilar nodes, without extranodal extension.", None),
        ("", None),
    ],
)
def test_a_block_of_nodes_is_free_of_tumour_if_all_nodes_are(nodes, tumour):
    text = f"""DIAGNOSIS: Lung, lobectomy: Adenocarcinoma. {nodes}
GROSS: A1 = BRM; A2 = VRM; A3 = tumour; A4 = hilar LNs; A5 = four peribronchial nodes."""

    blocks = label_text(text, detector="rules").blocks

    assert [each.tumour for each in blocks] == [False, False, True, tumour, tumour]


@pytest.mark.parametrize(
    "diagnosis",
    [
        "No residual viable adenocarcinoma (pathologic complete response). Fibrosis.",
        "No viable residual squamous cell carcinoma. Scar.",
        "Negative for malignancy. ypT0N0.",
        "Tumour bed with fibrosis and inflammation.",
        "Fibrosis with treatment effect. No carcinoma.",
        "Fibrosis. No carcinoma.\nCOMMENT: This is a complete pathological response.",
    ],
)
def test_a_tumour_bed_is_not_benign(diagnosis):
    assert read(f"DIAGNOSIS: Lung, lobectomy: {diagnosis}")[0][2] == "?"


def test_a_tumour_bed_leaves_the_other_specimens_as_they_are():
    text = NODE_AND_LOBE.format("Tumor bed with fibrosis") + "C. Lung, wedge: Hamartoma."

    assert read(text) == [UNKNOWN, CLEAR, UNKNOWN, BENIGN]
