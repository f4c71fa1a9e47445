import pytest
from hypothesis import given
from hypothesis import strategies as st

from dragoman.pre_processor.transforms.masking import MASK_FORMATS, MaskTransform
from dragoman.pre_processor.transforms.placeholders import (
    PLACEHOLDER,
    find_broken_placeholders,
)
from dragoman.pre_processor.transforms.spans import find_pattern_spans
from dragoman.utils.config.patterns import compile_placeholder_patterns
from dragoman.utils.errors import UserError

KINDS = ["%s", "%(n)d", "%1$s", "%.2f", "%%", "{}", "{name}", "{0:.2f}", "${x}", "{{ user }}", "<b>", "</b>", "<br/>"]
APPLICATION_KINDS = ["$1", "$(ARG1)", "$name$", "$NAME", "%PRODUCTNAME", "%name%", "%1", "%@", r"\n", "&amp;", "#lib#"]
APPLICATION_KINDS += ["$4", "$10", "%(file name)s", "%<n>d", "<%= name %>", "<?= $a ?>", r"\(user.name)", r"\(f(x))"]
ADDRESSES = [
    "example.co.jp/en/help",
    "youtu.be/en/house",
    "example.com:8080/en",
    "example.com?lang=en",
    "localhost:3000/en",
    "10.0.0.1/en/house",
    "https://example.com/search?tags[]=house&lang=en",
    "http://[::1]:8080/en/house",
    "C:/Users/guest/new/house",
    "logs/error/today",
    "project/old/house",
    "src/main",
    r"C:\Users\guest\My Documents",
    r"C:\Program Files (x86)",
    "/home/user/My Documents/new house/letter.txt",
    "~/Library/Application Support",
    "https://example.org/~guest/a_(b)?lang=en&page=2#top",
    "www.example.org/en",
    "example.org/en/help",
    "first.last+tag@mail.example.org",
    r"C:\Users\new\table.txt",
    r"C:\Program Files\My App\run.exe",
    r"%APPDATA%\new",
    r"\\server\share",
    "/etc/app/settings",
    "~/notes",
    "../src/main.c",
    "docs/report.pdf",
    "`git log --all`",
]


def find_texts(text, patterns=()):
    return [span.text for span in find_pattern_spans(text, compile_placeholder_patterns(patterns))]


@pytest.mark.parametrize("span", [*KINDS, *APPLICATION_KINDS, *ADDRESSES, '<a href="/x?y=1">', "{n, number, integer}"])
def test_span_is_matched_completely(span):
    assert find_texts(f"See {span} now") == find_texts(f"See ({span}).") == find_texts(f"See {span}, too") == [span]


@pytest.mark.parametrize(
    "text",
    [
        "50% of it",
        "a 20%ige Lösung",
        "a 20 %ige Lösung",
        "a < b and c > d",
        "if a<b or c>d",
        "{ a set }",
        "It costs $1.50, $20.99, $200, $15k, US$2 or $3 million.",
        "AT&T and R&D; 100%",
        "he/she/they, on/off/auto, input/output, I/O, a.m./p.m., kg/m/s and 12/31/2030",
        "either/or, km/h and 1/2, e.g. at 5 p.m.",
    ],
)
def test_prose_has_no_placeholders(text):
    assert find_texts(text) == []


def test_adjacent_placeholders_are_separate():
    assert find_texts(r"$1$2$3$4 %1%2 %s%d%% One\nTwo") == ["$1", "$2", "$3", "$4", "%1", "%2", "%s", "%d", "%%", r"\n"]


def test_address_ends_before_unspaced_script():
    assert find_texts("访问https://example.org/en了解详情") == ["https://example.org/en"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Use /tmp for input/output", ["/tmp"]),
        ("Use /tmp and/or /var", ["/tmp", "/var"]),
        ("See [https://example.org] now", ["https://example.org"]),
        ("Set the width to 100%s.", ["%s"]),
    ],
)
def test_span_excludes_adjacent_prose(text, expected):
    assert find_texts(text) == expected


def test_custom_patterns_add_spans():
    assert find_texts("Hi [[first name]] and :user", (r"\[\[.*?\]\]", r"(?i):USER")) == ["[[first name]]", ":user"]


@pytest.mark.parametrize(
    ("pattern", "reason"), [("[a", "not a valid"), ("a*", "empty"), (r"\b", "empty"), ("", "empty")]
)
def test_invalid_custom_patterns_are_refused(pattern, reason):
    with pytest.raises(UserError, match=f"--placeholder_pattern .* {reason}"):
        compile_placeholder_patterns((pattern,))


@pytest.mark.parametrize(
    ("source", "translation", "broken"),
    [
        ("{a} of {b}", "{b}: {a}", []),
        ("%1 of %2", "%2: %1", []),
        ("%s has %d", "%d hat %s", ["%s", "%d"]),
        ("<b>x</b> <i>y</i>", "<i>y</i> <b>x</b>", []),
        ("<b>x</b>", "</b>x<b>", ["<b>", "</b>"]),
        ("<b>x</b> <i>y</i>", "<b>x <i></b>y</i>", ["<b>", "</b>", "<i>", "</i>"]),
        ("Hi {name} %s", "Hallo {Name} %s", ["{name}", "{Name}"]),
        ("Hi %s", "%s Hallo %s", ["%s"]),
    ],
)
def test_missing_extra_and_reordered_placeholders_are_broken(source, translation, broken):
    assert find_broken_placeholders(find_texts(source), find_texts(translation)) == broken


@given(
    st.lists(st.sampled_from([*KINDS, "word", " ", ", ", " X1 ", " _1_ ", " [2] "]), max_size=40),
    st.sampled_from(MASK_FORMATS),
)
def test_mask_round_trip(parts, mask_format):
    text = "".join(["%s ", *parts])
    transform = MaskTransform(find_pattern_spans(text), mask_format)
    masked, context = transform.apply(text)
    assert not PLACEHOLDER.search(masked)
    assert transform.restore(masked, context) == text
