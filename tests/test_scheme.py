import pytest

from histonote import InputError
from histonote.scheme import Label, Scheme, load_scheme, spell_out

LUNG = load_scheme()
NO, YES, MOST = Label.ABSENT, Label.PRESENT, Label.PREDOMINANT


def test_a_pattern_implies_its_parent_and_excludes_the_other_subtypes():
    assert LUNG.implied({"solid": MOST}) == {"luad": YES, "lusc": NO, "benign": NO, "solid": MOST}


def test_squamous_makes_every_other_label_absent():
    assert LUNG.implied({"lusc": YES}) == dict.fromkeys(LUNG.labels, NO) | {"lusc": YES}


@pytest.mark.parametrize(
    ("known", "pairs"),
    [
        ({"luad": YES, "lusc": NO, "solid": NO}, []),
        ({"luad": YES, "lusc": MOST}, [("luad", "lusc")]),
        ({"luad": NO, "solid": YES}, [("luad", "solid")]),
        ({"benign": YES, "acinar": MOST}, [("benign", "acinar")]),
    ],
)
def test_contradictions(known, pairs):
    assert LUNG.contradictions(known) == pairs


def test_only_a_label_with_siblings_under_a_parent_can_be_predominant():
    labels = {"a": {}, "b": {}, "only": {"parent": "a"}, "c": {"parent": "b"}, "d": {"parent": "b"}}
    scheme = Scheme(name="organ", labels=labels)
    assert [name for name in labels if scheme.can_be_predominant(name)] == ["c", "d"]


def test_a_stored_scheme_finds_its_titles_in_the_shipped_one():
    stored = Scheme.model_validate(LUNG.model_dump())
    assert [stored.title(name) for name in ("luad", "solid")] == ["Adenocarcinoma", "Solid"]


def test_tasks_and_labels_can_be_chosen_together():
    assert LUNG.choose(["Solid, comb-2"]) == ("luad", "lusc", "solid")
    with pytest.raises(InputError, match="comb-8"):
        LUNG.choose("comb-4")


def test_a_stored_scheme_has_no_terms_and_is_still_equal():
    stored = LUNG.model_dump()
    assert "terms" not in stored
    assert Scheme.model_validate(stored) == LUNG != load_scheme("breast")


def test_a_term_is_spelt_out():
    assert spell_out("tumo[u]r (cell[s]|mass)") == [
        *("tumour cells", "tumour cell", "tumour mass"),
        *("tumor cells", "tumor cell", "tumor mass"),
    ]


AB = "[labels]\na = {}\nb = {}\n"
FINDING = AB + "[[terms.findings]]\nrole = 'tumour'\n"


@pytest.mark.parametrize(
    ("toml", "message"),
    [
        ("[labels]", r"\[labels\] is empty"),
        ("[labels]\na = {parent = 'b'}\nb = {parent = 'a'}", "cycle: a > b > a"),
        ("[labels]\na = {parent = 'a'}", "cycle: a > a"),
        ("[labels]\na = {parent = 'c'}", "the parent of a names 'c', which is none of the labels"),
        ("[labels]\na = {parnet = 'c'}", "labels.a.parnet"),
        ("[labels]\n'Clear cell' = {}", "must be small letters"),
        ("[labels]\nsite = {}", "tables use for something else"),
        ("[labels]\na_call = {}", "tables use for something else"),
        ("exclusive = [['a', 'c']]\n" + AB, "exclusive names 'c'"),
        (
            "exclusive = [['a', 'b']]\n[labels]\na = {}\nb = {parent = 'a'}",
            "b can never be present",
        ),
        (AB + "[tasks]\na = ['b']", "a name of its own"),
        (AB + "[tasks]\nall = ['c']", "task all names 'c'"),
        (FINDING + "present = ['c']\nwords = ['x']", "a finding names 'c'"),
        (FINDING + "present = ['a']\nabsent = ['a']\nwords = ['x']", "'x' contradicts itself"),
        (FINDING + "present = ['a']", "a finding needs words"),
        (FINDING + "words = ['(x|y']", r"has a \( that is never closed"),
        (FINDING + "words = ['x|y']", r"has a stray \|"),
        (FINDING + "words = ['(x]']", "has a stray ]"),
        (FINDING + "words = ['[x]']", "can be empty"),
        (FINDING + "words = ['(x+)*y']", "is not a valid term"),
        (FINDING + f"words = ['{'(x|y)' * 12}']", "over 2000 spellings"),
        (FINDING + "words = ['x y']\n[terms]\nignore = ['X-y']", "'x y' is listed with two"),
        ("[labels", "is not valid TOML"),
        ("format_version = '1'", "no whole number"),
    ],
)
def test_a_faulty_scheme_is_explained(toml, message, tmp_path):
    path = tmp_path / "organ.toml"
    path.write_text(f"name = 'organ'\n{toml}")
    with pytest.raises(InputError, match=f"organ.toml: .*{message}"):
        load_scheme(path)


@pytest.mark.parametrize(("encoding", "end"), [("utf-8-sig", "\r\n"), ("utf-16", "\r")])
def test_a_scheme_as_editors_save_it(tmp_path, encoding, end):
    text = f"name =\xa0'rénal'\n{AB}".replace("\n", end)
    (tmp_path / "s.toml").write_bytes(text.encode(encoding))

    scheme = load_scheme(tmp_path / "s.toml")

    assert (scheme.name, list(scheme.labels)) == ("rénal", ["a", "b"])


def test_an_unknown_name_gets_the_shipped_ones():
    with pytest.raises(InputError, match="lung, breast, kidney"):
        load_scheme("liver")
