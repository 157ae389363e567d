"""The IASLC grade of a non-mucinous lung adenocarcinoma (Moreira et al., J Thorac Oncol 2020)."""

from collections.abc import Mapping

HIGH_GRADE = ("solid", "micropapillary", "complex_glandular")
_HIGH_GRADE_PERCENT = 20


def iaslc_grade(percentages: Mapping[str, float]) -> int | None:
    """Grade a tumour from the percentage of each growth pattern.

    The grade is 3 with 20% or more of solid, micropapillary and complex glandular growth together.
    Otherwise it is 1 if lepidic growth predominates, and 2 if acinar or papillary growth does.

    Returns:
        1, 2 or 3; or None if lepidic growth ties for first place, or if the part of the tumour that
        the percentages leave out could change the grade.

    >>> iaslc_grade({"lepidic": 70, "acinar": 20, "solid": 10})
    1
    """
    high = sum(percentages.get(name, 0) for name in HIGH_GRADE)
    if high >= _HIGH_GRADE_PERCENT:
        return 3
    left_out = 100 - sum(percentages.values())
    left_out = left_out if left_out > 1 else 0  # thirds are written as 33%
    if high + left_out >= _HIGH_GRADE_PERCENT:
        return None
    lepidic = percentages.get("lepidic", 0)
    invasive = max(percentages.get("acinar", 0), percentages.get("papillary", 0))
    if abs(lepidic - invasive) <= left_out:
        return None
    return 1 if lepidic > invasive else 2
