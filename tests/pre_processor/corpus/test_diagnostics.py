import random
import re
from itertools import chain

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dragoman.pre_processor.corpus.diagnostics import run_diagnostics, shifts
from dragoman.pre_processor.corpus.held_out import TextPairs
from dragoman.pre_processor.corpus.table import PairTable
from dragoman.utils.config.schema import Config
from tests.support.synthetic_data import EXAMPLE, make_corpus, make_numbered_pairs


def collect_warnings(*files, languages=("en", "de"), **scored_sets):
    corpora = [make_corpus(pairs, f"file{number}") for number, pairs in enumerate(files, 1)]
    return run_diagnostics(PairTable(chain(*corpora), Config().cache_directory), languages, scored_sets)


def shift_targets(pairs, start, stop, offset=1):
    targets = [target for _, target in pairs]
    block = targets[start:stop]
    targets[start:stop] = block[-offset:] + block[:-offset]
    return [(source, target) for (source, _), target in zip(pairs, targets, strict=True)]


def transform_rows(rows, transform):
    return [transform(pair) if row in rows else pair for row, pair in enumerate(EXAMPLE)]


def swap_sides(pair):
    return pair[::-1]


def copy_source(pair):
    return pair[0], pair[0]


def parse_line_range(warning):
    return tuple(map(int, re.search(r"lines (\d+)-(\d+)", warning).groups()))


@pytest.mark.parametrize("size", [1, 6, 20, 100, 800])
def test_clean_corpus_has_no_warnings(size):
    assert [warning for start in (0, 300, 600) for warning in collect_warnings(EXAMPLE[start : start + size])] == []


def test_sorted_repeated_and_templated_corpora_have_no_warnings():
    assert collect_warnings(sorted(EXAMPLE, key=lambda pair: len(pair[0]))) == []
    assert collect_warnings([pair for pair in EXAMPLE for _ in range(3)]) == []
    assert collect_warnings(make_numbered_pairs(500)) == []


def test_repeated_source_is_not_misaligned():
    source = "Do you want to cancel the ride and return the bike to the station?"
    variants = [(source, f"{verb} {noun}?") for verb in ("Schluss", "Fertig", "Genug", "Aus") for noun in "abcdefghij"]
    assert collect_warnings([*EXAMPLE[:400], *variants, *EXAMPLE[400:]]) == []


@pytest.mark.parametrize(
    ("start", "stop", "offset", "direction"),
    [
        (300, 320, 1, "1 line below"),
        (100, 400, -1, "1 line above"),
        (500, 560, 4, "4 lines below"),
        (0, 800, 1, "1 line"),
    ],
)
def test_shifted_block_reports_line_range(start, stop, offset, direction):
    (warning,) = collect_warnings(shift_targets(EXAMPLE, start, stop, offset))
    assert "shifted" in warning and direction in warning
    assert parse_line_range(warning) == pytest.approx((start + 1, stop), abs=2 + abs(offset))


def test_shifted_blocks_are_reported_per_file():
    first, second = collect_warnings(shift_targets(EXAMPLE[:400], 350, 400), shift_targets(EXAMPLE[400:], 100, 150))
    assert first.startswith("file1") and parse_line_range(first) == pytest.approx((351, 400), abs=3)
    assert second.startswith("file2") and parse_line_range(second) == pytest.approx((101, 150), abs=3)


def test_shift_in_length_sorted_corpus():
    (warning,) = collect_warnings(shift_targets(sorted(EXAMPLE, key=lambda pair: len(pair[0])), 400, 460))
    assert parse_line_range(warning) == pytest.approx((401, 460), abs=5)


def test_shift_across_windows(monkeypatch):
    monkeypatch.setattr(shifts, "_WINDOW_SIZE", 250)
    (warning,) = collect_warnings(shift_targets(EXAMPLE, 340, 460))
    assert parse_line_range(warning) == pytest.approx((341, 460), abs=10)


@pytest.mark.parametrize("start", [0, 210, 480, 775])
@pytest.mark.parametrize("is_shuffled", [False, True])
def test_unrelated_targets_are_reported(start, is_shuffled):
    rows = range(start, start + 25)
    target_rows = random.Random(0).sample(rows, 25) if is_shuffled else range(600, 625)
    pairs = list(EXAMPLE)
    for row, target_row in zip(rows, target_rows, strict=True):
        pairs[row] = EXAMPLE[row][0], EXAMPLE[target_row][1]
    (warning,) = collect_warnings(pairs)
    assert "shuffled" in warning
    assert parse_line_range(warning) == pytest.approx((start + 1, start + 25), abs=5)


def test_shift_in_unspaced_script():
    # Each word becomes one Han character. The padding leaves the lengths without information.
    codes = {word: chr(0x4E00 + index) for index, word in enumerate({w: 0 for _, t in EXAMPLE for w in t.split()})}
    pairs = [(source, "".join(map(codes.get, target.split())).ljust(40, "。")) for source, target in EXAMPLE]
    (warning,) = [
        line for line in collect_warnings(shift_targets(pairs, 300, 325), languages=("en", "zh")) if "shift" in line
    ]
    assert parse_line_range(warning) == pytest.approx((301, 325), abs=3)


SERBIAN = [
    ("The train leaves at nine.", "Воз полази у девет."),
    ("The museum is closed on Mondays.", "Muzej je zatvoren ponedeljkom."),
    ("We bought fresh bread.", "Купили смо свеж хлеб."),
]
SIMPLIFIED_CHINESE = [("This shop closes on holidays.", "这家商店节假日关门。")]


@pytest.mark.parametrize(
    ("pairs", "code", "expected"),
    [
        (SERBIAN, "sr-Latn", "2 of 3 targets are not in the Latin script"),
        (SERBIAN, "srp_Cyrl", "1 of 3 targets are not in the Cyrillic script"),
        (SERBIAN, "sr", "1 of 3 targets are not in the Cyrillic script"),
        (SERBIAN[::2], "sr-Latn", "2 of 2 targets are not in the Latin script"),
        (SIMPLIFIED_CHINESE, "zh-TW", "1 of 1 targets are not in the Traditional Han script"),
        ([("This shop closes on holidays.", "這家商店節假日關門。")], "zh-Hans", "not in the Simplified Han script"),
    ],
)
def test_script_mismatch_is_reported(pairs, code, expected):
    (warning,) = collect_warnings(pairs, languages=("en", code))
    assert expected in warning and "file1 line" in warning and code in warning


@pytest.mark.parametrize(
    ("pairs", "code"),
    [
        (SERBIAN[1:2], "sr"),
        (
            [*SERBIAN[::2], ("Use USB", "USB"), ("Open the Microsoft Word file", "Отвори Microsoft Word file")],
            "sr-Cyrl",
        ),
        (SIMPLIFIED_CHINESE, "zh-CN"),
        ([("Thank you very much.", "どうもありがとうございます。")], "jpn_Jpan"),
        (SERBIAN[::2], "qaa-Qaaa"),
    ],
)
def test_permitted_script_is_not_reported(pairs, code):
    assert collect_warnings(pairs, languages=("en", code)) == []


def test_shuffled_targets_are_reported():
    sources, targets = zip(*EXAMPLE, strict=True)
    warnings = collect_warnings(list(zip(sources, random.Random(0).sample(targets, 800), strict=True)))
    assert any("shuffled" in warning for warning in warnings)


@pytest.mark.parametrize(("start", "stop"), [(200, 208), (400, 800), (0, 700)])
def test_swapped_block_reports_line_range(start, stop):
    (warning,) = collect_warnings(transform_rows(range(start, stop), swap_sides))
    assert "swapped" in warning
    assert parse_line_range(warning) == pytest.approx((start + 1, stop), abs=1)


def test_swapped_file_is_reported():
    (warning,) = collect_warnings(EXAMPLE[:700], list(map(swap_sides, EXAMPLE[700:])))
    assert warning.startswith("file2 lines 1-100 look swapped")


def test_reversed_corpus_is_reported():
    (warning,) = collect_warnings(EXAMPLE, languages=("deu_Latn", "en-GB"))
    assert "look swapped: it should go from German to English" in warning


def test_language_mismatch_is_reported():
    (warning,) = collect_warnings(EXAMPLE, languages=("en", "fr"))
    assert warning.startswith("The targets look like German, not French")


def test_swapped_validation_set_is_reported():
    sources, targets = zip(*EXAMPLE[:30], strict=True)
    (warning,) = collect_warnings(
        EXAMPLE[30:], validation=TextPairs(targets, sources), test=TextPairs(sources, targets)
    )
    assert warning.startswith("The validation set looks swapped")


@pytest.mark.parametrize(("transform", "word"), [(swap_sides, "swapped"), (copy_source, "untranslated")])
def test_scattered_faults_are_counted(transform, word):
    (warning,) = collect_warnings(transform_rows(range(9, 800, 40), transform))
    assert word in warning and "file1 line 10" in warning
    assert int(warning.split()[0]) == pytest.approx(20, abs=2)


def test_copied_block_is_reported_except_names():
    (warning,) = collect_warnings(transform_rows(range(50, 70), copy_source))
    assert "untranslated" in warning and parse_line_range(warning) == (51, 70)
    assert (
        collect_warnings(EXAMPLE + [(name, name) for name in ("OK", "Berlin", "E-Mail", "1.50", "New York") * 4]) == []
    )


def test_paraphrases_have_no_warnings():
    pairs = [(target, target if row % 3 else f"Also: {target}") for row, (_, target) in enumerate(EXAMPLE)]
    assert collect_warnings(pairs, languages=("de", "de")) == []


@given(st.lists(st.tuples(*[st.text(st.characters(codec="utf-8"), max_size=30)] * 2), max_size=12))
def test_small_corpus_is_never_shifted(pairs):
    assert not any("shifted" in warning for warning in collect_warnings(pairs, test=TextPairs([""], ["a"])))
