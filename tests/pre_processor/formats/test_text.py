import gzip

import pytest

from dragoman.pre_processor.formats.text import MAX_LINE_LENGTH, read_lines
from dragoman.utils.errors import UserError
from tests.support.corpus_files import write_file

GERMAN = ["Schöne Grüße aus Köln", "", "Das Öl kostet 5 €."]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("name", ["text", "text.gz"])
def test_encodings_line_ends_and_gzip_give_equal_lines(encoding, line_end, name):
    assert list(read_lines(write_file(name, line_end.join(GERMAN) + line_end, encoding))) == GERMAN


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("Grüße", "cp1252"),
        ("Die Tür ist zu.", "cp1252"),
        ("Où est l’hôtel ?", "cp1252"),
        ("Un café, s'il vous plaît.", "cp1252"),
        ("Příliš mnoho lidí čeká před nádražím.", "cp1250"),
        ("Сегодня на улице очень холодно.", "cp1251"),
        ("今天天气很好，我们去公园散步吧。", "gb18030"),
        ("今日はとても良い天気ですね。", "shift_jis"),
    ],
)
def test_legacy_encoding_is_detected_in_short_files(text, encoding):
    assert list(read_lines(write_file("text", text, encoding))) == [text]


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
@pytest.mark.parametrize("plain_lines", [20_000, 80_000])
def test_encoding_is_detected_after_an_ascii_prefix(encoding, plain_lines):
    path = write_file("text", "Hallo Welt\n" * plain_lines + "Schöne Grüße\n", encoding)
    assert list(read_lines(path))[-1] == "Schöne Grüße"


@pytest.mark.parametrize("padding", range(4))
def test_decoding_spans_block_boundaries(padding):
    lines = ["x" * padding, *["ü"] * 250_000]
    assert list(read_lines(write_file("text", "\r\n".join(lines)))) == lines


def test_invalid_utf8_byte_reports_its_line():
    path = write_file("text", "Grüße\n".encode() * 9 + b"T\xfcr\n")
    with pytest.raises(UserError, match=r"text, line 10: .*--encoding"):
        list(read_lines(path))


def test_encoding_flag_overrides_detection():
    assert list(read_lines(write_file("text", "Grüße"), "cp1252")) == ["GrÃ¼ÃŸe"]


@pytest.mark.parametrize("encoding", ["klingon", "hex", "utf-16", "ascii"])
def test_wrong_encoding_is_a_user_error(encoding):
    with pytest.raises(UserError, match="--encoding"):
        list(read_lines(write_file("text", "Grüße!"), encoding))


def test_line_past_the_limit_is_refused():
    assert len(next(read_lines(write_file("text", "x" * MAX_LINE_LENGTH + "\n")))) == MAX_LINE_LENGTH
    with pytest.raises(UserError, match=r"line 2: .*1,000,000"):
        list(read_lines(write_file("text", "short\n" + "x" * (MAX_LINE_LENGTH + 1) + "\n")))


def test_missing_and_truncated_files_are_user_errors():
    with pytest.raises(UserError, match="absent"):
        list(read_lines("absent"))
    with pytest.raises(UserError, match="damaged gzip"):
        list(read_lines(write_file("cut", gzip.compress(b"Hello\n" * 100)[:-12])))


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("Add ½ cup of milk.", "cp1252"),
        ("Add ½ cup of milk. " * 100, "cp1252"),
        ("Proszę zamknąć drzwi. Pociąg znów jest spóźniony.", "cp1250"),
        ("Proszę zamknąć drzwi. Pociąg znów jest spóźniony. " * 10, "iso8859-2"),
        ("Schöne Grüße aus Köln, wir öffnen die Tür.", "mac-roman"),
        ("Schöne Grüße\nMit Gruß…", "cp1252"),
        ("Price: 5 €", "cp1252"),
        ("Acme® costs £5 at 20 °C", "cp1252"),
        ("Preis: 5 €", "iso8859-15"),
        ("Le cœur coûte 5 €", "iso8859-15"),
        ("Où est la fenêtre ?\n" * 200 + "Une œuvre de sa sœur", "iso8859-15"),
        ("Zamknąć okno\nZapisać śląski\nŹródło", "iso8859-2"),
        ("Proszę zamknąć okno", "iso8859-2"),
        ("Proszę zamknąć drzwi. Pociąg znów jest spóźniony.", "cp852"),
        ("Fenster schließen\nÄnderungen\nTür öffnen", "cp850"),
        ("Сегодня на улице очень холодно.", "iso8859-5"),
    ],
)
def test_similar_code_pages_are_distinguished(text, encoding):
    assert "\n".join(read_lines(write_file("text", text, encoding))) == text


@pytest.mark.parametrize("legacy_line_count", [3, 60_000])
def test_utf8_line_in_a_legacy_file_is_refused(legacy_line_count):
    content = "Wir brauchen Stühle.\n".encode("cp1252") * legacy_line_count + "Der Laden öffnet.\n".encode()
    with pytest.raises(UserError, match=f"line {legacy_line_count + 1}: the text is UTF-8, while other lines are"):
        list(read_lines(write_file("text", content)))
