from dragoman.training_func.reporting.outputs import TranslationOutputs, format_examples


def test_examples_are_evenly_spaced():
    sources, references, after, before = ([f"{kind}{row}" for row in range(10)] for kind in "srab")
    lines = format_examples(TranslationOutputs(sources, references, after, [False] * 10, before))
    assert [line.split() for line in lines] == [
        *(["Source", "s0"], ["Before", "b0"], ["After", "a0"], ["Reference", "r0"]),
        [],
        *(["Source", "s3"], ["Before", "b3"], ["After", "a3"], ["Reference", "r3"]),
        [],
        *(["Source", "s6"], ["Before", "b6"], ["After", "a6"], ["Reference", "r6"]),
    ]


def test_control_characters_are_removed():
    lines = format_examples(TranslationOutputs(["a\x1b[2Jb"], ["r"], ["t"], [False]))
    assert lines == ["  Source     a [2Jb", "  Output     t", "  Reference  r"]


def test_examples_prefer_changed_lines():
    sources = ["s0", "s1", "s2"]
    changed = format_examples(TranslationOutputs(sources, list("abc"), list("axc"), [False] * 3, list("abc")))
    assert [line.split()[1] for line in changed] == ["s1", "b", "x", "b"]
    same = format_examples(TranslationOutputs(sources, list("abc"), list("abc"), [False] * 3, list("abc")))
    assert [line.split()[1] for line in same if "Source" in line] == sources


def test_repetition_is_collapsed():
    lines = format_examples(TranslationOutputs(["s"], ["r"], ["Ein Hund" + " und so" * 90], [True]))
    assert lines[1] == "  Output     Ein Hund und so und so … (repeats)"
