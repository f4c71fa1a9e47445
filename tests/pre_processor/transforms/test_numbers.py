import pytest

from dragoman.pre_processor.transforms.numbers import SIGNED_NUMBER, find_changed_numbers
from dragoman.pre_processor.transforms.spans import SpanKind, match_spans


@pytest.mark.parametrize(
    ("source", "translation", "expected"),
    [
        ("1,000.5 m", "1.000,5 m", []),
        ("1,234,567.89", "1\u202f234\u202f567,89", []),
        ("25,000", "25000", []),
        ("25,000", "2.5万", []),
        ("25,000", "2万5000", []),
        ("in 1948", "في ١٩٤٨", []),
        ("2 dogs", "zwei Hunde", []),
        ("at 5 pm", "um 17 Uhr", []),
        ("at 5:30 p.m.", "um 17.30 Uhr", []),
        ("um 17 Uhr", "at 5 pm", []),
        ("due on 2031-03-04", "fällig am 4.3.2031", []),
        ("in the 1990s", "in den 90er Jahren", []),
        ("in 2012 118,800 came", "2012 kamen 118.800", []),
        ("version 1.2.3", "Version 1.2.3", []),
        ("1,234,567.89", "1 234.67.89", ["1,234,567.89"]),
        ("1,234,567.89", "1.234.567.89", ["1,234,567.89"]),
        ("to -12.5 degrees", "auf −12,5 Grad", []),
        ("to -5 degrees", "auf minus fünf Grad", []),
        ("pages 10-20 - 30 copies of F-16", "Seiten 10 bis 20, 30 Kopien von F16", []),
        ("to -12.5 degrees", "auf 12,5 Grad", ["-12.5"]),
        ("from −5 to 5", "von 5 bis 5", ["−5"]),
        ("a balance of -$500", "ein Saldo von 500 $", ["-$500"]),
        ("1.5 kg", "15 kg", ["1.5"]),
        ("5 dogs", "17 Hunde", ["5"]),
        ("room 4711", "Raum 471", ["4711"]),
        ("call 0815", "Ruf 815 an", ["0815"]),
        ("from 1990 to 1995", "ab 1990", ["1995"]),
    ],
)
def test_numbers_may_be_localized_but_not_changed(source, translation, expected):
    numbers = match_spans(SIGNED_NUMBER, source, SpanKind.NUMBER)
    assert [span.text for span in find_changed_numbers(numbers, source, translation)] == expected
