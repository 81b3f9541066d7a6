"""The page that shows what became of raw tag data."""

from phenomolt.report.channels import MOST_ANIMALS, plot_channel
from phenomolt.report.maps import add_maps
from phenomolt.report.page import Page
from phenomolt.telemetry import TagTable
from phenomolt.telemetry.account import CHANNELS


def tag_page(table: TagTable) -> Page:
    page = Page("Tag data")
    facts = {"Animals": f"{table.animals.height:,}", "Steps": f"{table.height:,}"}
    page.facts(facts | ({"Projection": table.crs} if table.crs else {}))
    page.findings(table.warnings)
    page.heading("Animals")
    page.table(table.animals, "A persistence of 0 means that a Brownian motion fits as well.")
    if table.fixes is not None:
        page.heading("Fixes")
        page.table(table.account)
    if table.files is not None:
        page.heading("Files")
        page.table(table.files)
    add_maps(page, table)
    page.heading("Channels")
    some = f"the first {MOST_ANIMALS}" if table.animals.height > MOST_ANIMALS else "all"
    for channel in CHANNELS:
        if channel in table and table[channel].count():
            page.figure(
                plot_channel(table, channel), f"{channel} at each step, for {some} animals."
            )
    return page
