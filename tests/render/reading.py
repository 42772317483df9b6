"""Reading a report or an export as a person or a spreadsheet would."""

import csv
import html
import io
import re


def text_of(page):
    markup = page.decode() if isinstance(page, bytes) else page
    visible = re.sub(r"<style>.*?</style>|<[^>]*>", " ", markup, flags=re.DOTALL)
    return " ".join(html.unescape(visible).split())


def table(page, name):
    """The cells that have text, by the first in their row."""
    (body,) = re.findall(rf'id="{name}">.*?</thead>(.*?)</table>', page.decode(), re.DOTALL)
    rows = (re.findall(r"<t[hd]\b.*?</t[hd]>", row, re.DOTALL) for row in body.split("</tr>")[:-1])
    return {text_of(first): list(filter(None, map(text_of, rest))) for first, *rest in rows}


def csv_rows(data):
    return list(csv.DictReader(io.StringIO(data.decode(), newline="")))
