"""The part of a fit's page that needs no plots, which is what notebooks show."""

from phenomolt.molt.analysis import description
from phenomolt.molt.analysis.view import MoltEstimates
from phenomolt.report.page import Page


def overview_page(fit: MoltEstimates, title: str) -> Page:
    page = Page(title)
    page.facts(description.facts(fit))
    page.findings(fit.warnings)
    page.table(description.estimates_table(fit), description.units_note(fit))
    return page
