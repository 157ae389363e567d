from inputs import load_rows

import histonote


def test_the_demo_runs_with_the_real_encoder_and_finds_the_misfiled_reports(tmp_path, run):
    result = run("demo", tmp_path)

    assert result.exit_code == 0
    assert result.stdout.endswith(f"histonote review {tmp_path}\n")
    assert {row["status"] for row in load_rows(tmp_path / "bags/status.csv")} == {"ok"}
    figures = histonote.evaluate(tmp_path, tmp_path / "truth.csv").figures
    assert min(figures.auc[name].value for name in ("luad", "lusc", "benign")) > 0.9
    again = histonote.demo(tmp_path)
    assert (again.redone, again.without_report) == ((), ("synthetic-35",))
    assert {each.slide_id for each in again.disagreements[:2]} == {"synthetic-13", "synthetic-22"}


def test_the_demo_leaves_a_users_folder_alone(tmp_path, run):
    (tmp_path / "cohort.csv").write_text("mine")

    assert run("demo", tmp_path).exit_code == 2
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
