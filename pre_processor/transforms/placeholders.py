"""Format placeholders and tags: find them, and check that a translation kept them."""

import re
from collections import defaultdict
from collections.abc import Sequence

_PRINTF = r"[-+\#]? \d{0,3} (?:\.(?:\d{1,3}|\*))? (?:ll?|hh?|z)? [sdiufFeEgGxXocpr@]"
PLACEHOLDER_HINT = re.compile(r"[%${<&#\\]")  # the first character of every placeholder
PLACEHOLDER = re.compile(
    rf"""
    (?={PLACEHOLDER_HINT.pattern}) (?:
      % [A-Z][A-Z\d_]{{1,80}} % (?![A-Z]) | % [A-Za-z]\w{{1,80}} % (?![\w%])       # %NAME% %name%
    | % [A-Z][A-Z\d_]{{1,80}} (?![a-z])                                            # %PRODUCTNAME
    | % (?: \([^()]{{1,80}}\) | <\w{{1,80}}> | \d{{1,2}}\$ ) {_PRINTF}             # %(n)d %<n>d %1$s
    | (?: (?<!\d) % {_PRINTF} | %[sd] ) (?!\w)                                     # %s %.2f
    | (?<!\d) (?! (?<=\d\s) %[a-z]{{2}} ) % [A-Za-z]\w{{0,80}}                     # %name, not 20%ige
    | (?<!\d) % (?: (?=[0.]) {_PRINTF} | \d{{1,2}} (?!\d) ) | (?<=%\d) %\d        # %02dh %1 %1%2
    | %%
    | \$ \( [A-Za-z_][\w.:-]{{0,80}} \) | \$ [\w\#]{{1,80}} \$ (?!\w)              # $(ARG1) $name$
    | (?<![A-Z]) \$ [A-Za-z_]\w{{0,80}}                                            # $NAME
    | (?<![A-Z]) \$ \d\d?+ (?! [.,]?\d | [kKmMB]\b | bn\b | [\s-](?i:[mb]|tr)illion )  # $1, not $1.50
    | <% .{{1,200}}? %> | <\?(?:php|=) .{{1,200}}? \?>                             # ERB, PHP
    | \\ \( [A-Za-z_] (?: [\w.]{{1,80}}+ | \([^()]{{0,80}}\) ){{0,8}} \)           # Swift
    | \{{\{{ [^{{}}]{{1,80}} \}}\}} | \{{% [^{{}}]{{1,200}} %\}}                   # Jinja
    | [$%\#]? \{{ \$? [\w.\[\]-]{{0,80}} (?: [!:][^{{}}\s]{{1,20}} )? \}}          # str.format, templates
    | \{{ \s? \$\w{{1,80}} \s? \}}                                                 # Fluent
    | \{{ \s? [\w.-]{{1,80}} \s?,\s? (?:number|date|time|spellout|ordinal|duration) [^{{}}]{{0,80}} \}}  # ICU
    | </? (?: [A-Za-z][\w:.-]{{0,80}} | \d+ ) (?: \s [^<>=]{{0,80}} = [^<>]{{0,2000}} )? \s?/?>      # tags
    | & (?: [A-Za-z]\w{{1,30}} | \#\d{{1,7}} | \#x[\dA-Fa-f]{{1,6}} ) ;            # &amp;
    | \# [A-Za-z_]\w{{0,80}} \#                                                    # #name#
    | \\ (?: [nrt"'\\] | u[\dA-Fa-f]{{4}} )                                        # \n
    )
    """,
    re.VERBOSE | re.ASCII,
)
PRINTF_PLACEHOLDER = re.compile(rf"%% | % (?: \(.*\) | \d+\$ )? {_PRINTF}", re.VERBOSE)
_POSITIONAL = re.compile(rf"% {_PRINTF} | \{{ (?:[!:].*)? \}}", re.VERBOSE)
_TAG_NAME = re.compile(r"</?([\w:.-]+)")


def find_broken_placeholders(expected: Sequence[str], actual: Sequence[str]) -> list[str]:
    """Return the placeholders that `actual` lacks, adds, or has in an order that changes their meaning."""
    expected_groups, actual_groups = _group_by_order(expected), _group_by_order(actual)
    keys = [key for key in expected_groups | actual_groups if expected_groups.get(key) != actual_groups.get(key)]
    broken = [item for key in keys for item in expected_groups.get(key) or actual_groups[key]]
    if not broken and _count_crossing_tags(actual) > _count_crossing_tags(expected):
        broken = [item for item in expected if _TAG_NAME.match(item)]
    return list(dict.fromkeys(broken))


def _group_by_order(placeholders: Sequence[str]) -> dict[str, list[str]]:
    """Group the placeholders whose order matters: all positional ones, and the tags of one name."""
    groups = defaultdict(list)
    for item in placeholders:
        tag = _TAG_NAME.match(item)
        groups[tag[1] if tag else "" if _POSITIONAL.fullmatch(item) else item].append(item)
    return dict(groups)


def _count_crossing_tags(placeholders: Sequence[str]) -> int:
    """Count the end tags that do not close the innermost open element."""
    tags = [(tag[1], item.startswith("</")) for item in placeholders if (tag := _TAG_NAME.match(item))]
    paired_names = {name for name, is_end_tag in tags if is_end_tag}
    stack: list[str] = []
    crossing_count = 0
    for name, is_end_tag in tags:
        if is_end_tag:
            crossing_count += not stack or stack.pop() != name
        elif name in paired_names:
            stack.append(name)
    return crossing_count
