"""The names that hospitals and other tools give to the columns that say whose a row is."""

from collections.abc import Collection

PATIENT_COLUMNS = (
    *("patient_id", "patientid", "patient", "pat_id", "pt_id", "patient_no", "patient_number"),
    *("mrn", "pat_mrn", "pat_mrn_id", "patient_mrn", "medical_record_number", "nhs_number"),
    *("hospital_number", "person_id", "subject_id", "subject", "participant_id", "participant"),
    *("bcr_patient_barcode", "patient_barcode", "empi", "pid", "case_id"),
)
"""In order of preference. CLAM calls the patient `case_id`, and Slideflow `patient`."""

USUAL_NAMES = {
    "patient_id": PATIENT_COLUMNS,
    "site": ("site", "hospital", "institution", "centre", "center"),
    "split": ("split", "partition", "data_split", "train_test", "train_test_split"),
}
"""For each column that must follow a report or a slide through every command."""


def usual_columns(columns: Collection[str]) -> dict[str, str]:
    """Map `patient_id`, `site` and `split` to the columns that hold them, where there are any.

    Args:
        columns: A table's column names, as `tables.column_name` gives them.
    """
    found = {
        ours: next((name for name in names if name in columns), None)
        for ours, names in USUAL_NAMES.items()
    }
    return {ours: theirs for ours, theirs in found.items() if theirs}
