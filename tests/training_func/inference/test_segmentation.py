import pytest
from hypothesis import given
from hypothesis import strategies as st

from dragoman.training_func.inference.segmentation import find_sentence_bounds, split_in_half


def split_sentences(text, language):
    return [text[start:end] for start, end in find_sentence_bounds(text, language)]


@pytest.mark.parametrize(
    ("language", "annotated"),
    [
        ("en", "It rains.| We stay in!| Do you mind?| Good."),
        ("en", "Dr. Lee met Mr. J. K. Brown and Prof. Adams of the U.S. Navy at 5 p.m. Tuesday."),
        ("en", "See Fig. 3 and No. 5, e.g. Table 2.| It costs 3.50 on example.com."),
        ("en", "She said no.| He left in 2019.| 20 people stayed."),
        ("en", "He turned 30.| Nobody came."),
        ("en", '"Stop!" he said.| "Why?"| (Nobody knew.)| - Fine.'),
        ("en", "1. Open the lid."),
        ("en", "Well... Maybe."),
        ("en", "it rains.| we stay in."),
        ("en", 'Read <a title="One. Two">this</a>.| <b>Then go.</b>| %s waits.'),
        ("de", "Am 3. Oktober kam Karl IV. Richtung Prag, z. B. Mitte der 20. Woche bzw. Ende Mai.| Es regnete."),
        ("de", "Er rief: „Halt!“| Dann ging er."),
        ("fr", "Il a dit : « Viens ! »| Elle est partie."),
        ("es", "Llueve.| ¿Vienes?"),
        ("ru", "А. С. Пушкин жил на ул. Мойка.| Это известно."),
        ("zh", "下雨了。|他说：“走吧！”|你来吗？"),
        ("ja", "「行こう。」と彼は言った。|雨です。"),
        ("hi", "बारिश हो रही है।| हम घर पर हैं।"),
        ("en", "The file is saved.| it can be opened now.| really?| yes"),
        ("en", "Yahoo! has approx. five pears, figs etc. in the temp. directory.| He told me.| Ann left."),
        ("en", "Done.| ~Next page.| $1 is open.| See https://example.org/a.B?c now."),
        ("it", "Parla l'avv. Rossi.| Piove."),
        ("my", "မိုးရွာနေသည်။| ကျွန်တော်၊ အိမ်မှာရှိသည်။"),
        ("km", "មេឃកំពុងភ្លៀង។| ខ្ញុំនៅផ្ទះ។"),
        ("am", "ሰላም ነው፡፡| ነገ እመጣለሁ።| ሰላም፡ነው"),
        ("hy", "Նա տանն է:| Ես գալիս եմ։| Այո"),
        ("bo", "ང་བོད་པ་ཡིན།| ཁྱེད་རང་སུ་ཡིན།"),
        ("en", "The timeout is 500 ms.| Try again.| The road is 12 km.| We walked.| Set it to max.| Then wait."),
        ("en", "He lives on Baker St.| She does not.| So am I.| We agree."),
        ("en", "A. The case of Roe v. The State, e.g. The Times on St. Mary's Road."),
        ("en", "She said Привет, как дела? and left.| He said why? and left.| She said Привет! then left."),
        ("bo", "ཁོ་ཕྱི་ལ་འདུག| ང་འགྲོ།"),
        ("zh", "我在家!|你呢?"),
        ("am", "ሰላም ነው::| ነገ እመጣለሁ::"),
        ("ja", "「行きます。」|「はい。」"),
        ("el", "Τι κάνεις;| Καλά είμαι."),
        ("ur", "یہ کتاب ہے۔| وہ کیا ہے؟| قلم"),
    ],
)
def test_lines_split_at_sentence_ends_only(language, annotated):
    assert split_sentences(annotated.replace("|", ""), language) == [part.strip() for part in annotated.split("|")]


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("Good morning! 😊 How are you?", ["Good morning!", "How are you?"]),
        ("🎉 Thanks.👍🏽 see you 👨\u200d👩\u200d👧", ["Thanks.", "see you"]),
        ("I love it 😊 See you", ["I love it", "See you"]),
        ("I ❤\ufe0f Paris and 🍕 too", ["I ❤\ufe0f Paris and 🍕 too"]),
        (r"First line\nSecond line\nwraps\n", ["First line", r"Second line\nwraps"]),
    ],
)
def test_emoji_and_line_breaks_separate_sentences(line, expected):
    assert split_sentences(line, "en") == expected


@pytest.mark.parametrize(
    ("language", "first", "gap", "second"),
    [
        ("km", "មេឃភ្លៀង។", "\u200b", "ខ្ញុំនៅផ្ទះ។"),
        ("ar", "أنا هنا.", "\u200f ", "هو هناك."),
        ("he", "אני בבית.", " \u200f", "הוא בחוץ."),
    ],
)
def test_invisible_characters_do_not_hide_a_boundary(language, first, gap, second):
    assert split_sentences(first + gap + second, language) == [first, second]


def test_split_in_half_prefers_clause_boundaries():
    assert split_in_half("one two three, four five six seven") == ["one two three,", "four five six seven"]
    assert split_in_half("one two six ten") == ["one two", "six ten"]
    assert split_in_half("一二三四") == ["一二", "三四"]


@given(st.text(alphabet='aA1 .!?。"”<>/%{}\u2028,', max_size=60))
def test_splitting_removes_only_whitespace(line):
    for parts in (split_sentences(line, "de"), split_in_half(line)):
        assert "".join("".join(parts).split()) == "".join(line.split())
        assert all(parts)
