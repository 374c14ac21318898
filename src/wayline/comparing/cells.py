"""An expected answer in a table, as a spreadsheet writes it."""

import re

from wayline.state.errors import AuthorError
from wayline.state.wording import NUMBER

_ERROR = re.compile(r"#(?:DIV/0!|N/A|NAME\?|NULL!|NUM!|REF!|VALUE!|SPILL!|CALC!)")
_ONE_GROUP = re.compile(r"-?[1-9]\d{0,2}[.,]\d{3}")
_DECIMAL_COMMA = re.compile(r"-?(?:\d+|\d{1,3}(?:[. \u00a0\u202f]\d{3})+),\d+(?:[eE][-+]?\d+)?")
_PLAINLY_GROUPED = re.compile(r"-?[1-9]\d{0,2}(?:[\u00a0\u202f'’]\d{3})+(?:\.\d+)?|-?[1-9]\d{0,2}(?: \d{3})+\.\d+")
_PERHAPS_GROUPED = re.compile(r"-?[1-9]\d{0,2}(?:(?: \d{3})+|(?:\.\d{3}){2,})")
_IP_ADDRESS = re.compile(r"(?:[12]?\d?\d\.){3}[12]?\d?\d")
_LOCAL_DATE = re.compile(
    r"\d\d?([/.-])\d\d?\1\d{4}|\d\d?/\d\d?/\d\d|\d{4}/\d\d?/\d\d?|\d\d?[ -][A-Z][a-z]{2}[ -]\d{2,4}"
)
_AS_TEXT = "If it is meant as text, use a JSONL or YAML file."


def expected_in(cell: str, delimiter: str) -> str:
    """A number in the form that the scorers read, or else the text. What could be read in two ways is refused."""
    cell = cell.strip()
    signed = cell.replace("−", "-")
    if _ERROR.fullmatch(cell):
        raise AuthorError(f"{cell} is a spreadsheet's error. Correct the formula. {_AS_TEXT}")
    if _is_accountants_negative(cell, delimiter):
        raise AuthorError(f"{cell} could be a negative number. Write it with a minus in front. {_AS_TEXT}")
    if _ONE_GROUP.fullmatch(signed):
        if delimiter == ";":  # spreadsheets that separate with semicolons write 3,5 for 3.5
            raise AuthorError(
                f"{cell} could be thousands or a decimal. Write it with no separator, or add a decimal place."
            )
        return signed
    if _PERHAPS_GROUPED.fullmatch(signed) and not _IP_ADDRESS.fullmatch(cell):
        raise AuthorError(f"{cell} could be one number. Write it with no separators. {_AS_TEXT}")
    if _DECIMAL_COMMA.fullmatch(signed):
        return re.sub(r"[.\s]", "", signed).replace(",", ".")
    return re.sub(r"[\s'’]", "", signed) if _PLAINLY_GROUPED.fullmatch(signed) else cell


def is_local_date(cell: str) -> bool:
    """Whether it is a date in one of the forms into which a spreadsheet turns what was typed."""
    return bool(_LOCAL_DATE.fullmatch(cell))


def _is_accountants_negative(cell: str, delimiter: str) -> bool:
    amount = r"\d[\d.,\s]*" if delimiter == ";" else NUMBER
    return bool(re.fullmatch(rf"\((?:{amount})\)|(?:{amount})-", cell))
