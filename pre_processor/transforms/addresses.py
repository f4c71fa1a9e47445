"""The pattern of URLs, e-mail addresses, file paths and inline code."""

import re
from functools import cache

ADDRESS_HINT = re.compile(r"[/\\@`]|\.\w")  # matches inside every address

# Scripts without spaces end an address, except in a path component of their own.
_UNSPACED = r"\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3000-\u9fff\uac00-\ud7af\uff00-\uffef"
_CHARACTER = rf"""[^\s<>"“”„«»()\[\]\\\U0001f000-\U0001faff{_UNSPACED}]"""
_LABEL = rf"(?:[^\W{_UNSPACED}]|-){{1,80}}+"
_TAIL = rf"""
    (?: {_CHARACTER} | \({_CHARACTER}{{0,80}}\) | \[{_CHARACTER}{{0,80}}\] | (?<=[/=])\w+ )*
    (?<![.,;:!?'’‘…*])
"""
_TITLE_CASE_NAME = r"[A-Z][A-Za-z]{1,40}+ (?:\ [A-Z]\w{1,40}+){1,3} (?:\ \(x86\))?"  # My Documents
# A space is inside a component if a capital follows it, or if the path continues to a file or another directory.
_POSIX_TAIL = rf"""
    (?: [\w.-]{{1,80}}+ /
      | [\w-]{{1,80}}+ (?:\ [A-Z]\w{{1,40}}+){{1,3}} /
      | [\w-]{{1,80}}+ \ (?!and/|or/) [a-z]{{1,40}}+ / (?=[\w-]{{1,80}}+ (?:\ \w{{1,40}}+)? [/.]\w)
    )*+
    (?:{_TITLE_CASE_NAME})? {_TAIL}
"""
_WINDOWS_CHARACTER = rf"""[^\s\\/:*?"“”„«»<>|,;{_UNSPACED}]"""
_WINDOWS_TAIL = rf"""
    (?: {_WINDOWS_CHARACTER}{{0,255}}+ (?: (?<![.!]) \ {_WINDOWS_CHARACTER}{{1,40}}+ ){{0,3}} \\ | \w{{1,255}}+ \\ )*
    (?:{_TITLE_CASE_NAME})? (?: {_WINDOWS_CHARACTER} | \* | (?<=\\)\w+ )* (?: (?<=\(x86\)) | (?<![.!'’‘)\]]) )
"""
_SUFFIXES = (
    "com|org|net|edu|gov|io|info|eu|de|fr|uk|ch|jp|cn|ru|nl|br|pl|cz|txt|md|pdf|docx?|xlsx?|pptx?|od[tspb]|csv|tsv"
    "|jsonl?|xml|ya?ml|toml|ini|cfg|conf|log|html?|css|js|ts|py|sh|exe|dll|jar|zip|gz|tar|png|jpe?g|gif|svg|mp[34]"
)
_DIRECTORY_NAMES = "src|lib|bin|docs|usr|var|tmp|logs|config|assets|dist|node_modules"
# The first words of common lists of alternatives, such as he/she/they, which are prose.
_ALTERNATIVES = (
    "s?he|him|his|her|it|they|mr|male|and|or|yes|no|true|on|off|in|up|left|top|low|high|small|red|black|day|month|year"
    "|hours?|dd|mm|yyyy|read|add|create|cut|copy|start|play|show|enable|er|sie|der|ja|il|le|oui|el"
)


@cache
def compile_address_pattern() -> re.Pattern[str]:
    """Compiled on first use, because compiling at import time would slow the start of every command."""
    return re.compile(
        rf"""
        (?<![A-Za-z\d_]) (?:
          (?: [A-Za-z][A-Za-z\d+]{{1,20}}:// | www\. | mailto: ) (?=\S) {_TAIL}
        | (?: [A-Za-z]: | %\w{{2,40}}% | \\\\[\w.$-]{{2,80}}(?=\\\w) | (?<!\S) \.\.? (?=\\[^nrt]) ) \\ {_WINDOWS_TAIL}
        | (?<![\\]) \w{{1,80}}+ \\ (?=[A-Z]|[^\Wnrtu]\w) {_WINDOWS_TAIL}
        | [A-Za-z]:/ (?=\w) {_POSIX_TAIL}
        | (?<![^\s"'“„‘«(\[=>{_UNSPACED}]) (?: ~ | \.\.? | \$[A-Z_]{{1,40}} )? /
          (?= [a-z._] | [A-Z]\w{{0,80}} (?:\ [A-Z]\w{{1,40}})? / ) {_POSIX_TAIL}
        | (?<![.+-]) (?: [^\W{_UNSPACED}] | [.+-] ){{1,64}}+ @ (?:{_LABEL}\.)+ [A-Za-z]{{2,}}
        | (?<![./\\-]) (?:
            (?: (?:{_LABEL}\.){{1,12}} [a-z]{{2,24}} | localhost | \d{{1,3}} (?:\.\d{{1,3}}){{3}} )  # host and path
            (?::\d{{1,5}})? (?: / | \?(?=\w{{1,80}}=) ) {_TAIL}
          | (?: {_LABEL} [./] ){{1,12}} (?<=\.) (?:{_SUFFIXES}) (?![A-Za-z\d]) (?: / {_TAIL} )?      # host or file
          | (?: (?:{_DIRECTORY_NAMES}) / (?=\w)                                                      # relative path
              | (?! (?:{_ALTERNATIVES}) / ) [a-z][a-z\d_-]{{1,80}}+ / (?=[a-z][\w.-]{{1,80}}+/)
            ) {_TAIL}
          )
        | (?<!`) ` [^`\s] [^`]{{0,200}} ` (?!`)
        )
        """,
        re.VERBOSE,
    )
