from pathlib import Path

import pytest

from dragoman.pre_processor.formats.wmt import parse_segment_sets, read_segment_sets
from dragoman.utils.errors import UserError
from tests.support.corpus_files import get_texts, open_corpus, read_languages, read_pairs, swap_sides, write_file

PAIRS = [("The train leaves.", "Der Zug fährt."), ("Salt & pepper", "Salz & Pfeffer"), ("Closed", "Geschlossen")]
WMT_XML = """<?xml version='1.0' encoding='utf-8'?>
<dataset id="demo"><collection id="general">
<doc origlang="en" id="city.1">
  <src lang="en"><p><seg id="1">The train leaves.</seg><seg id="2">Salt &amp; pepper</seg></p></src>
  <ref lang="de" translator="B"><p><seg id="1">Die Bahn fährt.</seg></p></ref>
  <ref lang="de" translator="A"><p><seg id="1">Der Zug fährt.</seg><seg id="2">Salz &amp; Pfeffer</seg></p></ref>
  <hyp lang="de" system="X"><p><seg id="1">Zug</seg><seg id="2"/></p></hyp>
</doc>
<doc origlang="en" id="suite" testsuite="idioms"><src lang="en"><p><seg id="1">Break a leg</seg></p></src></doc>
<doc origlang="en" id="city.2">
  <src lang="en"><p><seg id="1">Closed</seg><seg id="2">No reference</seg></p></src>
  <ref lang="de" translator="A"><p><seg id="1">Geschlossen</seg></p></ref>
  <hyp lang="de" system="X"><p><seg id="1">Zu</seg><seg id="2">Keine</seg></p></hyp>
</doc>
</collection></dataset>"""


def read_segments(path, role):
    segment_sets = read_segment_sets(path, None, role)
    return segment_sets and [segment.text for segment in next(iter(segment_sets.values())).values()]


def write_sgml(name, root_tag, segments, order=1):
    documents = [
        f'<doc sysid="ref" docid="d{index}">\n<p>\n<seg id="1">{text.replace("&", "&amp;")}</seg>\n</p>\n</doc>\n'
        for index, text in enumerate(segments)
    ]
    return write_file(name, f'<{root_tag} setid="demo" srclang="any">\n{"".join(documents[::order])}</{root_tag}>\n')


def write_test_set(stem="demo-ende", order=1):
    sources, targets = zip(*PAIRS, strict=True)
    return write_sgml(f"{stem}-src.en.sgm", "srcset", sources), write_sgml(
        f"{stem}-ref.de.sgm", "refset", targets, order
    )


@pytest.mark.parametrize("order", [1, -1])
def test_sgml_files_align_by_segment_id(order):
    source, reference = write_test_set(order=order)
    assert read_pairs(source, reference) == read_pairs(reference, source) == read_pairs("*.sgm") == PAIRS
    assert read_languages(reference, source) == ("en", "de")
    assert sorted(read_pairs(source, reference, source_lang="de")) == sorted(swap_sides(PAIRS))


def test_glob_pairs_several_sgml_test_sets():
    write_test_set("news2019-ende"), write_test_set("news2020-ende")
    assert read_pairs("*.sgm") == PAIRS * 2


def test_sgml_aligns_with_plain_text():
    source, _ = write_test_set()
    assert read_pairs(source, write_file("demo.de", "".join(f"{target}\n" for _, target in PAIRS))) == PAIRS


def test_sgml_files_with_different_segments_are_refused():
    source, _ = write_test_set()
    with pytest.raises(UserError, match=r"3 segments .* has 2, .* segment 1 of document d2"):
        read_pairs(source, write_sgml("demo-ref.de.sgm", "refset", ["a", "b"]))


def test_sgml_need_not_be_well_formed():
    content = (
        '<?xml version="1.0"?>\n<mteval><TSTSET>\n<DOC docid=a>\n<title>Talk</title>\n<seg id=1> AT&T: 1 < 2 </seg>\n'
        '<seg id="2">/?a=1&copy=2\n&lt;b&gt; &#228; &amp;lt;</seg><seg id="3"/><seg id="3">Again</seg></DOC></TSTSET>'
    )
    expected = ["AT&T: 1 < 2", "/?a=1&copy=2 <b> ä &lt;", "", "Again"]
    assert read_segments(Path(write_file("output.txt", content)), "hypothesis") == expected


def test_unclosed_segment_is_refused():
    path = write_file("a.sgm", '<refset>\n<doc docid="a">\n<seg id="1">One\n<seg id="2">Two</seg></doc></refset>')
    with pytest.raises(UserError, match="line 3: <seg> has no </seg>"):
        read_segments(Path(path), "reference")


@pytest.mark.parametrize("content", ["", "Hello\n", "<b>Hello</b>\n", "<seg>Hello</seg>\n"])
def test_plain_text_has_no_segments(content):
    assert read_segments(Path(write_file("a.de", content)), "reference") is None


def test_xml_roles_share_the_segments_that_have_a_reference():
    path = Path(write_file("wmttest.en-de.all.xml", WMT_XML))
    assert read_segments(path, "source") == [source for source, _ in PAIRS]
    assert read_segments(path, "reference") == [target for _, target in PAIRS]
    assert read_segments(path, "hypothesis") == ["Zug", "", "Zu"]
    assert list(read_segment_sets(path, None, "reference")) == ["A", "B"]


def test_xml_lists_its_systems_and_requires_one():
    path = Path(write_file("a.xml", WMT_XML.replace('"X"', '"Y"', 1)))
    assert list(read_segment_sets(path, None, "hypothesis")) == ["X", "Y"]
    with pytest.raises(UserError, match="no <hyp> segments"):
        read_segments(Path(write_file("a.xml", WMT_XML.replace("hyp", "note"))), "hypothesis")


def test_xml_is_a_corpus():
    test_set = open_corpus(write_file("wmttest.xml", WMT_XML))
    assert get_texts(test_set) == PAIRS
    assert test_set.languages == ("en", "de")
    assert test_set.skipped == {"alternative translation": 1, "untranslated": 1}


def test_segments_are_parsed_from_lines():
    lines = ['<tstset><doc docid="a">', '<seg id="1">Tür</seg>', "</doc></tstset>"]
    assert parse_segment_sets(lines, "pipe", "hypothesis") == {"": {("a", "1"): (2, "Tür")}}
    lines = ['<dataset><doc id="a"><ref><seg id="1">Tür</seg></ref></doc></dataset>']
    assert parse_segment_sets(lines, "pipe", "reference") == {"": {("a", "1"): (1, "Tür")}}
    assert parse_segment_sets(["<b>Tür</b>"], "pipe", "reference") is None
