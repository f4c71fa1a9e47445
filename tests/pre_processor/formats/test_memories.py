from pathlib import Path

import pytest

from dragoman.pre_processor.formats.base import Pair
from dragoman.utils.errors import UserError
from tests.support.corpus_files import get_texts, open_corpus, open_data_sources, read_languages, read_pairs, write_file


def build_tmx(*units, prolog=""):
    body = "\n".join(
        "<tu>" + "".join(f'<tuv xml:lang="{label}"><seg>{text}</seg></tuv>' for label, text in unit.items()) + "</tu>"
        for unit in units
    )
    return f'{prolog}<tmx version="1.4"><header srclang="en"/><body>\n{body}</body></tmx>'


def build_xliff(*files):
    body = "".join(
        f'<file source-language="en" target-language="{target_lang}"><body>{units}</body></file>'
        for target_lang, units in files
    )
    return f'<xliff version="1.2" xmlns="urn:oasis:names:tc:xliff:document:1.2" xmlns:sdl="urn:sdl">{body}</xliff>'


def build_po(entries, *headers):
    return 'msgid ""\nmsgstr ""\n' + "".join(f'"{header}\\n"\n' for header in headers) + f"\n{entries}"


def test_tmx_uses_srclang_and_merges_tag_variants():
    path = write_file(
        "a.tmx.gz", build_tmx({"de-DE": "eins", "EN-US": "one"}, {"en": "two", "DE": "zwei"}, {"en": "three"})
    )
    corpus = open_corpus(path)
    assert list(corpus) == [Pair("one", "eins", path, 2), Pair("two", "zwei", path, 3)]
    assert corpus.skipped == {"untranslated": 1}
    assert read_languages(path) == ("en-US", "de-DE")
    assert read_pairs(path, source_lang="de") == [("eins", "one"), ("zwei", "two")]


def test_multilingual_tmx_requires_language_flags():
    path = write_file("a.tmx", build_tmx(*[{"en": "one", "de": "eins", "fr": "un"}] * 1100, {"en": "two", "cs": "dva"}))
    with pytest.raises(UserError, match=r"en, de, fr\. .*--source_lang"):
        open_data_sources(path)
    assert read_pairs(path, source_lang="fr", target_lang="de")[0] == ("un", "eins")
    assert read_pairs(path, source_lang="en", target_lang="cs") == [("two", "dva")]
    with pytest.raises(UserError, match="target language is ja"):
        open_data_sources(path, source_lang="en", target_lang="ja")


def test_requested_language_variants_stay_distinct():
    path = write_file(
        "a.tmx",
        build_tmx(
            {"en-US": "color", "en-GB": "colour", "zh-CN": "颜色", "zh-TW": "顏色"}, {"en-US": "car", "zh-CN": "汽车"}
        ),
    )
    assert read_pairs(path, source_lang="en-GB", target_lang="zh-TW") == [("colour", "顏色")]
    assert read_pairs(path, source_lang="en-US", target_lang="en-GB") == [("color", "colour")]


@pytest.mark.parametrize(
    ("segment", "text"),
    [
        ('Press <bpt i="1">&lt;b&gt;</bpt>Stop<ept i="1">&lt;/b&gt;</ept>.', "Press Stop."),
        ("H<bpt>{\\sub </bpt>2<ept>}</ept>O", "H2O"),
        ("One.<ph>&lt;br&gt;</ph>Two<ph/><ph/>three", "One. Two three"),
        ("See <ph>&lt;img alt='<sub>logo</sub>'&gt;</ph>, then <it pos='begin'>&lt;i&gt;</it> go", "See, then go"),
        ("<hi>Tom <hi>&amp;</hi></hi> <!-- note -->Ann\n   <![CDATA[a < b]]>", "Tom & Ann a < b"),
        ("第一<ph/>第二", "第一第二"),
    ],
)
def test_inline_codes_are_removed(segment, text):
    assert read_pairs(write_file("a.tmx", build_tmx({"en": segment, "de": "x"}))) == [(text, "x")]


@pytest.mark.parametrize("encoding", ["utf-16", "windows-1252", "iso-8859-15"])
def test_declared_encoding_of_xml_is_honoured(encoding):
    content = build_tmx({"en": "oil", "de": "Öl €"}, prolog=f'<?xml version="1.0" encoding="{encoding}"?>')
    assert read_pairs(write_file("a.tmx", content, encoding)) == [("oil", "Öl €")]


def test_encoding_flag_decodes_undeclared_xml():
    path = write_file("a.tmx", build_tmx({"en": "oil", "de": "Öl"}), "cp1252")
    with pytest.raises(UserError, match="--encoding"):
        read_pairs(path)
    assert read_pairs(path, encoding="cp1252") == [("oil", "Öl")]


@pytest.mark.parametrize(
    "doctype", ['[<!ENTITY name SYSTEM "{text}">]', 'SYSTEM "{dtd}"', '[<!ENTITY % p SYSTEM "{dtd}"> %p;]']
)
def test_entities_never_read_other_files(doctype):
    text, dtd = write_file("other.txt", "private"), write_file("other.dtd", '<!ENTITY name "private">')
    prolog = f"<!DOCTYPE tmx {doctype.format(text=Path(text).resolve(), dtd=Path(dtd).resolve())}>"
    with pytest.raises(UserError, match="never loaded") as error_info:
        read_pairs(write_file("a.tmx", build_tmx({"en": "a &name;", "de": "b"}, prolog=prolog)))
    assert "private" not in str(error_info.value)


def test_entities_expand_up_to_a_limit():
    nested = "".join(f'<!ENTITY e{level + 1} "{f"&e{level};" * 10}">' for level in range(7))
    prolog = f'<!DOCTYPE tmx [<!ENTITY e0 "ha">{nested}]>'
    assert read_pairs(write_file("a.tmx", build_tmx({"en": "&e1;", "de": "b"}, prolog=prolog))) == [("ha" * 10, "b")]
    with pytest.raises(UserError, match="past the limit"):
        read_pairs(write_file("a.tmx", build_tmx({"en": "&e7;", "de": "b"}, prolog=prolog)))


def test_xliff_keeps_only_finished_translations():
    units = """
    <group><trans-unit><source>Press <g>Stop</g><x/></source><target>Drück <g>Stopp</g></target>
      <alt-trans><source>Press</source><target>Presse</target></alt-trans></trans-unit></group>
    <trans-unit><source>a</source><alt-trans><target>suggested</target></alt-trans></trans-unit>
    <trans-unit><source>b</source><target state="needs-translation">b</target></trans-unit>
    <trans-unit approved="no"><source>c</source><target state="needs-review-translation">C</target></trans-unit>
    <trans-unit approved="yes"><source>d</source><target state="needs-review-translation">D</target></trans-unit>
    <group translate="no"><trans-unit><source>e</source><target>e</target></trans-unit></group>"""
    corpus = open_corpus(write_file("a.xlf", build_xliff(("de", units))))
    assert get_texts(corpus) == [("Press Stop", "Drück Stopp"), ("d", "D")]
    assert corpus.skipped == {"untranslated": 2, "fuzzy": 1, "not to be translated": 1}


def test_trados_segments_pair_by_number():
    unit = """<trans-unit><source>One. Two. Three. Four.</source>
    <seg-source><g><mrk mtype="seg" mid="1">One.</mrk></g> <mrk mtype="seg" mid="2">Two.</mrk>
      <mrk mtype="seg" mid="3">Three.</mrk> <mrk mtype="seg" mid="4">Four.</mrk></seg-source>
    <target><mrk mtype="seg" mid="2"><mrk mtype="x-sdl-deleted">Zwo</mrk>Zwei.</mrk>
      <mrk mtype="seg" mid="1">Eins.</mrk>
      <mrk mtype="seg" mid="3"/><mrk mtype="seg" mid="4">Fünf.</mrk></target>
    <sdl:seg-defs><sdl:seg id="1" conf="Translated"/><sdl:seg id="4" conf="Draft"/></sdl:seg-defs>
    </trans-unit>"""
    corpus = open_corpus(write_file("a.sdlxliff", build_xliff(("de", unit))))
    assert get_texts(corpus) == [("One.", "Eins."), ("Two.", "Zwei.")]
    assert corpus.skipped == {"untranslated": 1, "fuzzy": 1}


def test_each_file_of_an_xliff_has_its_own_languages():
    unit = "<trans-unit><source>one</source><target>{}</target></trans-unit>"
    path = write_file("a.xlf", build_xliff(("de", unit.format("eins")), ("fr", unit.format("un"))))
    assert read_pairs(path, source_lang="en", target_lang="fr") == [("one", "un")]


def test_xliff_2_is_read_by_segment():
    content = """<xliff xmlns="urn:oasis:names:tc:xliff:document:2.0" srcLang="en" trgLang="fr">
    <file><unit>
    <matches><match><source>One</source><target>Une</target></match></matches>
    <originalData><data id="d">&lt;b&gt;</data></originalData>
    <segment><source><pc id="1">One</pc><ph id="2"/></source><target><sc id="1"/>Un<ec startRef="1"/></target></segment>
    <ignorable><source>-</source><target>-</target></ignorable>
    <segment state="initial"><source>Two</source><target>Two</target></segment></unit></file></xliff>"""
    assert read_pairs(write_file("a.xliff", content)) == [("One", "Un")]
    assert read_languages("a.xliff") == ("en", "fr")


def test_po_skips_fuzzy_obsolete_and_untranslated_entries():
    entries = (
        'msgctxt "menu"\nmsgid "Open\\n"\n"now"\nmsgstr "Jetzt\u2028\\"öffnen\\""\n\n'
        '#, fuzzy\nmsgid "a"\nmsgstr "b"\n\n'
        'msgid "c"\nmsgstr ""\n\n#~ msgid "d"\n#~ msgstr "e"\n'
    )
    corpus = open_corpus(write_file("a.po.gz", build_po(entries, "Language: de")))
    assert list(corpus) == [Pair("Open now", 'Jetzt\u2028"öffnen"', "a.po.gz", 5)]
    assert corpus.skipped == {"fuzzy": 1, "untranslated": 1, "obsolete": 1}


@pytest.mark.parametrize(
    ("rule", "forms", "expected"),
    [
        ("n != 1", "ab", [("file", "a"), ("files", "b")]),
        ("0", "a", [("file", "a"), ("files", "a")]),
        ("n==0 ? 0 : n==1 ? 1 : 2", "abc", [("files", "a"), ("file", "b"), ("files", "c")]),
    ],
)
def test_po_plurals_follow_the_catalogues_rule(rule, forms, expected):
    entry = 'msgid "file"\nmsgid_plural "files"\n' + "".join(f'msgstr[{n}] "{form}"\n' for n, form in enumerate(forms))
    assert (
        read_pairs(write_file("a.po", build_po(entry, f"Plural-Forms: nplurals={len(forms)}; plural={rule};")))
        == expected
    )


@pytest.mark.parametrize(
    ("declared", "actual"), [("ISO-8859-2", "iso-8859-2"), ("CHARSET", "utf-8"), ("ISO-8859-2", "utf-8-sig")]
)
def test_po_honours_its_charset(declared, actual):
    content = build_po('msgid "already"\nmsgstr "už"\n', f"Content-Type: text/plain; charset={declared}")
    assert read_pairs(write_file("a.po", content, actual)) == [("already", "už")]


@pytest.mark.parametrize(
    ("name", "header", "expected"),
    [
        ("fr.po", "Language: pt_BR", ("en", "pt_BR")),
        ("app.af.po", "Language: ", ("en", "af")),
        ("pt_BR.po", "Language: ", ("en", "pt_BR")),
        ("it/LC_MESSAGES/app.po", "Language: ", ("en", "it")),
        ("my_app.po", "Language: ", None),
        ("fr.po", "X-Source-Language: de", ("de", "fr")),
    ],
)
def test_po_languages_come_from_the_header_or_the_path(name, header, expected):
    assert read_languages(write_file(name, build_po('msgid "a"\nmsgstr "b"\n', header))) == expected


def test_po_can_be_reversed_but_not_contradicted():
    path = write_file("a.po", build_po('msgid "one"\nmsgstr "eins"\n', "Language: de"))
    assert read_pairs(path, source_lang="de") == [("eins", "one")]
    for flags in ({"target_lang": "fr"}, {"source_lang": "de", "target_lang": "fr"}):
        with pytest.raises(UserError, match="target language is fr"):
            open_data_sources(path, **flags)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.po", 'msgid "a"\nnonsense\n', "line 2"),
        ("a.tmx", "<tmx>\n<body></tmx>", "line 2"),
        ("a.xlf", "<html/>", "no entries"),
    ],
)
def test_invalid_memories_report_their_location(name, content, message):
    with pytest.raises(UserError, match=f"{name}.*{message}"):
        read_pairs(write_file(name, content))


def read_unit(attributes, target_attributes="", source="one", target="eins", metadata=""):
    namespaces = 'xmlns:mq="MQXliff" xmlns:m="http://www.memsource.com/mxlf/2.0"'
    sides = f"<source>{source}</source><target {target_attributes}>{target}</target>"
    memory = open_corpus(
        write_file(
            "a.xlf", build_xliff(("de", f"<trans-unit {namespaces} {attributes}>{sides}{metadata}</trans-unit>"))
        )
    )
    return get_texts(memory) or next(iter(memory.skipped))


@pytest.mark.parametrize(
    ("attributes", "target_attributes", "skip_reason"),
    [
        ("", 'state="needs-review-translation" state-qualifier="leveraged-mt"', "fuzzy"),
        ("", 'state="needs-review-translation" state-qualifier="rejected-inaccurate"', "fuzzy"),
        ("", 'state-qualifier="mt-suggestion"', "fuzzy"),
        ('approved="no"', 'state-qualifier="fuzzy-match"', "fuzzy"),
        ("", 'state="translated" state-qualifier="fuzzy-match"', None),
        ("", 'state="final" state-qualifier="leveraged-mt"', None),
        ("", 'state-qualifier="exact-match"', None),
        ('approved="yes"', 'equiv-trans="no"', "not equivalent"),
        ('approved="yes" restype="x-gettext-domain-header"', "", "gettext header"),
        ('mq:status="PreTranslated"', "", "fuzzy"),
        ('mq:status="Rejected"', "", "fuzzy"),
        ('mq:status="MachineTranslated"', "", "fuzzy"),
        ('mq:status="Proofread"', "", None),
        ('m:confirmed="0"', "", "fuzzy"),
        ('m:confirmed="2"', "", None),
    ],
)
def test_xliff_states_decide_what_is_skipped(attributes, target_attributes, skip_reason):
    assert read_unit(attributes, target_attributes) == (skip_reason or [("one", "eins")])


@pytest.mark.parametrize(
    ("segment", "expected"),
    [
        ('Hi <x id="1" equiv-text="{{ name }}"/>, go', "Hi {{ name }}, go"),
        ('<x id="1" equiv-text="&lt;b&gt;"/>Hi<x id="2" equiv-text="&lt;br/&gt;"/>go', "Hi go"),
        ('Open <ph id="1">%1$s</ph> or <ph id="2">{0}</ph><ph id="3">{\\b}</ph>', "Open %1$s or {0}"),
        ('Hi <ph id="1">&lt;mq:rxt displaytext="{0}" val="{0}" /&gt;</ph>', "Hi {0}"),
        ('Hi <x id="INTERPOLATION"/>, <x id="n" ctype="x-variable"/>% left', "Hi {INTERPOLATION}, {n}% left"),
        ('<x id="1"/> has <ph id="2"/> items.<x id="3"/>Go <x id="4" ctype="lb"/> on', "{1} has {2} items. Go on"),
        ('A <mrk mq:tctype="del">blue</mrk><mrk mq:tctype="ins">red</mrk> house', "A red house"),
    ],
)
def test_variables_are_kept_and_tracked_deletions_removed(segment, expected):
    assert read_unit("", source=segment, target=segment) == [(expected, expected)]


def test_target_code_takes_its_variable_from_the_source():
    assert read_unit("", source='<x id="1" equiv-text="%d"/> files', target='<x id="1"/> Dateien') == [
        ("%d files", "%d Dateien")
    ]


def test_phrase_codes_are_inline_codes():
    metadata = '<m:tunit-metadata><m:mark id="3"><m:content>%s</m:content></m:mark></m:tunit-metadata>'
    text = "Press {1&gt;Start&lt;1} {b&gt;in&lt;b} {3}{2}."
    assert read_unit('m:confirmed="1"', source=text, metadata=metadata) == [("Press Start in %s.", "eins")]


def test_unconfirmed_trados_machine_translation_is_skipped():
    mark = '<mrk mtype="seg" mid="1">a</mrk>'
    metadata = f'<seg-source>{mark}</seg-source><sdl:seg-defs><sdl:seg id="1" origin="mt"/></sdl:seg-defs>'
    assert read_unit("", target=mark, metadata=metadata) == "fuzzy"


def test_xliff_2_default_state_is_initial_and_codes_resolve_their_data():
    content = """<xliff srcLang="en" trgLang="fr"><file><unit><originalData><data id="d">%s</data></originalData>
    <segment><source>Copy</source><target>Copy</target></segment>
    <segment state="final"><source>OK</source><target>OK</target></segment>
    <segment state="translated">
    <source>To <ph id="1" dataRef="d"/><ph id="2" equiv="LINE_BREAK" disp="&lt;br&gt;"/></source>
    <target>À <ph id="3" equiv="INTERPOLATION" disp="{{ name }}"/></target></segment></unit></file></xliff>"""
    assert read_pairs(write_file("messages.xml", content)) == [("OK", "OK"), ("To %s", "À {{ name }}")]


def test_tmx_unit_overrides_the_source_language():
    content = build_tmx({"en": "one", "de": "eins"}).replace('"en"/>', '"*all*"/>').replace("<tu>", '<tu srclang="de">')
    assert read_pairs(write_file("a.tmx", content)) == [("eins", "one")]


def test_second_tmx_variant_in_one_language_is_counted():
    memory = open_corpus(write_file("a.tmx", build_tmx({"en": "one", "de": "eins", "xx": "ein"}).replace("xx", "de")))
    assert (get_texts(memory), memory.skipped) == ([("one", "eins")], {"alternative translation": 1})


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize(
    ("segment", "expected"),
    [
        ("a&#xB;b&#11;c\x0bd&#0;e", "a b c d e"),
        ("e&#x1E;mail Sil\x1fbe", "e-mail Silbe"),
        ("&#xD83D;&#xDE00;&#38;&#228; &amp;#xB;", "😀&ä &#xB;"),
    ],
)
def test_characters_that_xml_forbids_are_replaced(segment, expected, encoding):
    content = build_tmx({"en": segment, "de": "x"}, prolog='<?xml version="1.0" encoding="UTF-16"?>')
    assert read_pairs(write_file("a.tmx", content, encoding)) == [(expected, "x")]


def test_xml_nesting_past_the_limit_is_refused():
    with pytest.raises(UserError, match="limit of 2,048 levels"):
        read_pairs(write_file("a.tmx", build_tmx({"en": "<hi>" * 2048 + "</hi>" * 2048, "de": "x"})))


@pytest.mark.parametrize(
    "entry",
    [
        '#Comment\n#:a.c:1\n#.note\n#,c-format\nmsgid "door"\nmsgstr "Tür"',
        '#= c-format\n#| msgid "gate"\nmsgid "door"\nmsgstr "Tür"',
        'domain "app"\nmsgid"do" "or" msgstr\n\t"Tür" # note',
        'msgid "door"\nmsgstr "T\\303"\n"\\274r \\a"',
        'msgid "door"\nmsgstr "T\\xc3\\xbcr"\n\n#,fuzzy\nmsgid "a"\nmsgstr "b"',
    ],
)
def test_po_syntax_that_msgfmt_accepts_is_read(entry):
    assert read_pairs(write_file("a.po", build_po(entry, "Content-Type: text/plain; charset=UTF-8"))) == [
        ("door", "Tür")
    ]


@pytest.mark.parametrize(
    "entry", ['msgid "a"', 'msgid "a"\nmsgid "b"\nmsgstr "c"', 'msgid "a\nmsgstr "b"', 'msgid "a"\nmsgstr "\\374"']
)
def test_invalid_po_entry_is_refused_with_its_line(entry):
    with pytest.raises(UserError, match=r"line [45]: not valid PO"):
        read_pairs(write_file("a.po", build_po(entry)))


@pytest.mark.parametrize(
    ("name", "header", "expected"),
    [
        ("a.po", "sr@latin", "sr-Latn"),
        ("a.po", "uz_UZ.UTF-8@cyrillic", "uz-Cyrl-UZ"),
        ("a.po", "ca@valencia", "ca"),
        ("sr@latin.po", "sr", "sr-Latn"),
        ("sr@latin/LC_MESSAGES/a.po", "", "sr-Latn"),
    ],
)
def test_locale_modifier_gives_the_script(name, header, expected):
    assert read_languages(write_file(name, build_po('msgid "a"\nmsgstr "b"\n', f"Language: {header}"))) == (
        "en",
        expected,
    )


@pytest.mark.parametrize(("last_state", "expected_count"), [("", 2), ('state="final"', 1)])
def test_xliff_2_skips_initial_and_default_states_if_the_file_uses_states(last_state, expected_count):
    units = "".join(
        f"<unit><segment {state}><source>a{index}</source><target>b{index}</target></segment></unit>"
        for index, state in enumerate(['state="initial"', "", last_state])
    )
    memory = open_corpus(write_file("a.xlf", f'<xliff srcLang="en" trgLang="de"><file>{units}</file></xliff>'))
    assert get_texts(memory) == [("a1", "b1"), ("a2", "b2")][-expected_count:]
    assert memory.skipped == {"fuzzy": 3 - expected_count}


def test_source_decides_whether_a_code_is_a_variable():
    assert read_unit("", source='Open <x id="1"/> now', target='<x id="1"/>を開く') == [("Open {1} now", "{1}を開く")]


def test_gettext_header_type_is_inherited_from_a_group():
    unit = "<trans-unit><source>a</source><target>b</target></trans-unit>"
    memory = open_corpus(
        write_file("a.xlf", build_xliff(("de", f'<group restype="x-gettext-domain-header">{unit}</group>{unit}')))
    )
    assert (get_texts(memory), memory.skipped) == ([("a", "b")], {"gettext header": 1})


def test_node_limit_applies_to_each_unit(monkeypatch):
    monkeypatch.setattr("dragoman.pre_processor.formats.markup.MAX_UNIT_NODES", 60_000)
    assert (
        len(read_pairs(write_file("a.tmx", build_tmx(*[{"en": "a" + "<ph/>" * 10 + " " * 50, "de": "b"}] * 4000))))
        == 4000
    )
    with pytest.raises(UserError, match="one unit exceeds the limit of 60,000 tags"):
        read_pairs(write_file("a.tmx", build_tmx({"en": "<ph/>" * 200_000, "de": "b"})))
