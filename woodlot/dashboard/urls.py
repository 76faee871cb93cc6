"""The dashboard's addresses. A run's summary links to them without importing the pages."""

from urllib.parse import quote, urlencode

PREFIX = "/woodlot"
PREFECT_HOME_PAGE = "/v2/deployments"
"""In Prefect 3.9's other UI, a dropdown closes as soon as it is clicked."""


def format_url(*segments: object, **query: object) -> str:
    """Return the address of the page at `segments`, with the non-empty values of `query`."""
    path = "/".join([PREFIX, *(quote(str(segment), safe="") for segment in segments)])
    arguments = {name: value for name, value in query.items() if value not in (None, "")}
    return f"{path}?{urlencode(arguments, doseq=True)}" if arguments else path
