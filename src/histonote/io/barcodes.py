"""What the names of TCGA's and CPTAC's slides and reports say."""

import functools
import re
from typing import NamedTuple

_TCGA = re.compile(
    r"(?<![A-Z0-9])TCGA[-_.](?P<site>[A-Z0-9]{2})[-_.](?P<person>[A-Z0-9]{4})(?![A-Z0-9])"
    r"(?:[-_.](?P<sample>\d\d)(?P<vial>[A-Z]?)(?![A-Z0-9])"
    r"(?:[-_.](?P<portion>\d\d)[-_.](?P<slide>[A-Z]{2}[A-Z0-9]+))?)?"
)
_CPTAC = re.compile(r"(?<![A-Z0-9])(C3[LN])[-_](\d{5})(?![A-Z0-9])(?:[-_](\d\d)(?![A-Z0-9]))?")

# TCGA's tissue source sites of its two lung studies. It gives an institution a new code for each
# study, so the bare code would both give the subtype away and split an institution in two.
_CODES = {
    "ABS - IUPUI": "90 91",
    "ABS - Lahey Clinic": "J1 J2",
    "Albert Einstein Medical Center": "S2 XC",
    "Asterand": "85 86",
    "BLN - Baylor": "MN",
    "Candler": "L9 LA",
    "CHI-Penrose Colorado": "83",
    "Christiana Healthcare": "43 44",
    "Cureline": "35 37",
    "Fox Chase Cancer Center": "21 64",
    "Gundersen Lutheran Health System": "L3 L4",
    "ILSBio": "70 71",
    "Indivumed": "05 66",
    "International Genomics Consortium": "55 56",
    "Johns Hopkins": "33 49",
    "Mary Bird Perkins Cancer Center": "4B",
    "Mayo Clinic - Rochester": "22",
    "MSKCC": "39",
    "Ontario Institute for Cancer Research": "63 75",
    "Ontario Institute for Cancer Research - Ottawa": "79 80",
    "Prince Charles Hospital": "77 78",
    "Princess Margaret Hospital": "18",
    "Roswell Park": "60 73",
    "St. Joseph's Medical Center (MD)": "46 67",
    "Thoraxklinik Heidelberg": "58 62",
    "UNC": "38 51",
    "University of Kansas": "6A",
    "University of Miami": "52 53",
    "University of Minnesota": "MF",
    "University of Pittsburgh": "34 50",
    "Washington University - Alabama": "98 99",
    "Washington University - CALGB": "O1 O2",
    "Washington University - CHUV": "NC",
    "Washington University - Cleveland Clinic": "68 69",
    "Washington University - Emory": "94 95",
    "Washington University - Mayo Clinic": "MP",
    "Washington University - NYU": "96 97",
    "Washington University - Rush University": "NJ NK",
    "Washington University - St. Louis": "92 93",
}
_SITES = {code: site for site, codes in _CODES.items() for code in codes.split()}


class Barcode(NamedTuple):
    """Each field is empty where the name does not say."""

    source: str = ""
    patient: str = ""
    site: str = ""
    sample: str = ""
    """TCGA's sample type, such as 01 for a primary tumour, or CPTAC's slide number."""
    slide: str = ""
    """The whole barcode of a slide, without the UUID that follows it in TCGA's file names."""

    @property
    def facts(self) -> dict[str, str]:
        """As the columns of a cohort."""
        cells = {"patient_id": self.patient, "site": self.site, "source": self.source}
        return {name: cell for name, cell in cells.items() if cell}

    @property
    def is_normal_tissue(self) -> bool:
        if self.source == "CPTAC":  # so are 96% of these in its lung cohorts, and 9% of the others
            return self.sample >= "26"
        return self.source == "TCGA" and self.sample.startswith("1")


@functools.lru_cache(maxsize=1024)  # each step asks about the same slide and patient
def read_barcode(name: str) -> Barcode:
    if found := _TCGA.search(name.upper()):
        code = found["site"]
        patient, sample = f"TCGA-{code}-{found['person']}", found["sample"] or ""
        slide = f"{patient}-{sample}{found['vial']}-{found['portion']}-{found['slide']}"
        site = _SITES.get(code, f"TCGA-{code}")
        return Barcode("TCGA", patient, site, sample, slide if found["slide"] else "")
    if found := _CPTAC.search(name.upper()):
        patient, sample = f"{found[1]}-{found[2]}", found[3] or ""
        return Barcode("CPTAC", patient, "", sample, f"{patient}-{sample}" if sample else "")
    return Barcode()
