import pytest

from dragoman.training_func.reporting.html.anomalies import classify_output


@pytest.mark.parametrize(
    ("source", "reference", "translation", "expected"),
    [
        ("Good day.", "Guten Tag.", "Schönen Tag.", []),
        ("Good day.", "Guten Tag.", " ", ["Empty"]),
        ("", "", "", []),
        ("Good day.", "Guten Tag.", "Tag Tag Tag Tag", ["Looping"]),
        ("Good day.", "Guten Tag.", "Ein Tag, und ein Tag, und ein Tag, und ein Tag, und ein Tag, und", ["Looping"]),
        ("Good day.", "你好。", "你好你好你好你好你好", ["Looping"]),
        ("no no no no", "niemals", "nein nein nein nein", []),
        ("Good day.", "Guten Tag.", "good day", ["Copied"]),
        ("New York", "New York", "New York", []),
        ("Take 12.", "Nimm 12.", "Nimm 21.", ["Numbers changed"]),
        ("Take 12.", "Nimm 12.", "Nimm sie.", ["Numbers changed"]),
        ("Take some.", "Nimm welche.", "Nimm 3.", ["Numbers changed"]),
        ("Take 12.", "Nimm zwölf.", "Nimm zwölf.", []),
        ("At 5 pm.", "Um 17 Uhr.", "Um 17:00 Uhr.", []),
        ("Pay 1,000,000,000,000.50", "Zahle 1.000.000.000.000,50", "Zahle 1 000 000 000 000,50", []),
        ("Page 12", "صفحة 12", "صفحة ١٢", []),
    ],
)
def test_output_classification(source, reference, translation, expected):
    assert classify_output(source, reference, translation, is_truncated=False) == expected


def test_output_with_multiple_anomalies():
    assert classify_output("Take 2.", "Nimm 2.", "Nimm " * 50, is_truncated=True) == [
        "Looping",
        "Cut",
        "Numbers changed",
    ]
