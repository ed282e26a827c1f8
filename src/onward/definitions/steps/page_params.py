"""What the name of a paging parameter says about the numbers that it takes."""

import re

_OF_ROWS = re.compile(r".*offset|skip|from|start(at|index|row|position)?")
_OF_PAGES = re.compile(r"page(number|num|no|index)?")


def counts_rows(param: str) -> bool:
    return bool(_OF_ROWS.fullmatch(_plain(param)))


def counts_pages(param: str) -> bool:
    return bool(_OF_PAGES.fullmatch(_plain(param)))


def _plain(param: str) -> str:
    return re.sub(r"[^a-z]", "", param.rpartition(".")[2].lower())
