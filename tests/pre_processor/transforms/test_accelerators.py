import pytest

from dragoman.pre_processor.transforms.accelerators import AcceleratorTransform

WORDS = {"text", "user", "file", "name"}
TRANSFORM = AcceleratorTransform(lambda text: sum(1 if word in WORDS else len(word) for word in text.split()))


@pytest.mark.parametrize(
    ("source", "expected_input", "translation", "expected"),
    [
        ("~Open file", "Open file", "Datei öffnen", "~Datei öffnen"),
        ("Save _As", "Save As", "Datei sichern als", "Datei sichern _als"),
        ("E&xit", "Exit", "Export", "E&xport"),
        ("Empty the clip&board", "Empty the clipboard", "Zwischenablage leeren", "Zwischena&blage leeren"),
        ("Do not re&load", "Do not reload", "Nicht neu laden", "Nicht neu &laden"),
        ("Use te_xt", "Use text", "Text nutzen", "Te_xt nutzen"),
        ("_CR & LF", "CR & LF", "CR & LF", "_CR & LF"),
        ("Cut && &Paste", "Cut && Paste", "Cut && Paste", "Cut && &Paste"),
        ("_Run %FILE_NAME", "Run %FILE_NAME", "%FILE_NAME starten", "%FILE_NAME sta_rten"),
        ("_Save...", "Save...", "保存...", "保存(_S)..."),
        ("保存(_S)", "保存", "Save", "_Save"),
        ("_Save", "Save", "Сохранить", "_Сохранить"),
        ("_Save", "Save", "S~pei_chern", "_Speichern"),
        ("Changes", "Changes", "~Änderungen", "Änderungen"),
    ],
)
def test_one_mark_is_moved_to_the_translation(source, expected_input, translation, expected):
    text, context = TRANSFORM.apply(source)
    assert (text, TRANSFORM.restore(translation, context)) == (expected_input, expected)


@pytest.mark.parametrize(
    "text",
    [
        "AT&T",
        "Q&A",
        "b&w",
        "Tom & Ann",
        "&amp; more",
        "about ~5 km",
        "~/notes",
        "file_name",
        "user_id",
        "MAX_SIZE",
        "_so_ good",
    ],
)
def test_marks_in_prose_and_identifiers_are_unchanged(text):
    source, context = TRANSFORM.apply(text)
    assert source == TRANSFORM.restore(text, context) == text
