import pytest
from inputs import load_rows

from histonote.cohort import read_cohort
from histonote.cohorts.build import build_cohort
from histonote.errors import Failures
from histonote.scheme import load_scheme

SHEETS = {
    "tcga_classes_extended_info.csv": """slide_file_name,cancer_type
TCGA-18-0001-01Z-00-DX10.aa.svs,LUSC
""",
    "DHMC_MetaData_Release_1.0.csv": "File Name,Class\nD1.tif,solid\n",
    "tcia_cptac_luad_lusc_cohort.csv": """\
Case_ID,Slide_ID,Specimen_Type,Tumor_Histological_Type,Tumor_Segment_Acceptable,Normal_Free_of_Tumor
C3L-00001,C3L-00001-21,tumor_tissue,"Adenocarcinoma, 80% solid, 20% lepidic",Yes,N/A
C3L-00001,C3L-00001-22,tumor_tissue,Adenocarcinoma,No,N/A
C3L-00001,C3L-00001-26,normal_tissue,Adenocarcinoma,N/A,Yes
C3L-00001,C3L-00001-27,normal_tissue,Adenocarcinoma,N/A,No
C3L-00002,C3L-00002-21,tumor_tissue,Adenosquamous carcinoma,Yes,N/A
C3L-00003,C3L-00003-21,tumor_tissue,Adenocarcinoma,Yes,N/A
""",
    "tcia_cptac_md5sum_hashes.txt": "".join(
        f"00ff  ./LUAD/C3L-0000{name}.svs\n" for name in ("1-21", "1-22", "1-26", "1-27", "2-21")
    ),
    "published_trainval.csv": "h5_file_path\nx/C3L-00001-21.h5\nx/C3L-00001-26.h5\n",
    "published_test.csv": "h5_file_path\nx/D1.h5\nx/TCGA-18-0001-01Z-00-DX10.h5\n",
    "Ours.csv": "slide_id,patient_id,LUAD_acinar,LUAD_solid\no1,p,2,0\n",
}


def test_a_worked_example_with_a_table_of_ones_own(tmp_path, run):
    for name, text in SHEETS.items():
        (tmp_path / name).write_text(text)
    options = ("--paper", tmp_path, "--published-split", "-o", tmp_path / "c.csv")

    result = run("cohort", tmp_path / "Ours.csv", *options)

    assert result.exit_code == 0
    assert [",".join(list(row.values())[3:]) for row in load_rows(tmp_path / "c.csv")] == [
        "CPTAC,train,1,0,0,,1,,,2",  # unnamed patterns stay unknown, though these make 100%
        "CPTAC,train,0,0,1,0,0,0,0,0",
        "DHMC,test,1,0,0,,,,,2",
        "TCGA,test,0,1,0,0,0,0,0,0",
        "Ours,train,1,0,0,2,,,,0",
    ]
    lines = [" ".join(line.split()) for line in result.stdout.splitlines()]
    assert "Total 3 / 2 2 / 1 0 / 1 1 / 0 1 / 0 1 / 0 0 / 0 0 / 0 1 / 1" in lines


def test_the_published_tables(real_data, tmp_path):
    folder = real_data / "paper_cohort"
    published = {
        case.slide_id: (side, case.patient_id, case.labels)
        for side, name in (("train", "published_trainval.csv"), ("test", "published_test.csv"))
        for case in read_cohort(folder / name, load_scheme(), Failures()).slides
    }

    built = build_cohort([], tmp_path / "c.csv", paper=folder, published_split=True)

    ours = {
        each.slide_id.split(".")[0]: (each.split, each.patient_id, each.labels)
        for each in built.rows
    }
    assert ours == published


def test_a_new_split_keeps_the_papers_design_and_its_patients_apart(real_data, tmp_path):
    cases = build_cohort([], tmp_path / "c.csv", paper=real_data / "paper_cohort").rows

    sides = {(case.source, case.patient_id, case.split) for case in cases}
    assert len(sides) == len({case.patient_id for case in cases})
    for source, share in {"TCGA": 0.2, "CPTAC": 0.5, "DHMC": 1}.items():
        tested = [side == "test" for origin, _, side in sides if origin == source]
        assert sum(tested) / len(tested) == pytest.approx(share, abs=0.005)
