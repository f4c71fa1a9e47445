"""Keyboard accelerator marks, as in ~Open, Sa_ve and E&xit. The model reads the word without its mark."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from dragoman.pre_processor.transforms.spans import Patterns, find_pattern_spans, mask_spans_with_nul

_MARKS = "~_&"
_MARK = re.compile(f"[{_MARKS}]")
_MARKED_WORD = re.compile(rf"(?<![^\W_])(?P<head>[^\W_]*+)(?P<mark>[{_MARKS}])(?P<tail>[^\W_]+)")
_SUFFIX_FORM = re.compile(rf"\([{_MARKS}][A-Za-z\d]\)")  # the convention in Chinese, Japanese and Korean
_FINAL_PUNCTUATION = ".…:：。 "


class Accelerator(NamedTuple):
    mark: str  # empty if the text has none
    key: str
    literal_marks: frozenset[str]  # the marks that the text uses as ordinary characters


_NO_ACCELERATOR = Accelerator("", "", frozenset())


@dataclass(frozen=True)
class AcceleratorTransform:
    count_tokens: Callable[[str], int]
    custom_patterns: Patterns = ()

    def apply(self, text: str) -> tuple[str, Accelerator]:
        if not _MARK.search(text):
            return text, _NO_ACCELERATOR
        blanked = self._mask_pattern_spans(text)
        # A doubled mark is an escaped one.
        unique_marks = {mark for mark in _MARKS if blanked.replace(2 * mark, "  ").count(mark) == 1}
        for word in _MARKED_WORD.finditer(blanked):
            mark, index = word["mark"], word.start("mark")
            if mark in unique_marks and blanked[index - 1 : index] != mark and self._is_accelerator(word):
                suffix = _SUFFIX_FORM.match(text, max(0, index - 1))
                start, end = suffix.span() if suffix else (index, index + 1)
                literal_marks = frozenset(_MARK.findall(blanked[:start] + blanked[end:]))
                return text[:start] + text[end:], Accelerator(mark, word["tail"][0], literal_marks)
        return text, Accelerator("", "", frozenset(_MARK.findall(blanked)))

    def restore(self, text: str, context: Accelerator) -> str:
        if _MARK.search(text):
            text = self._remove_invented_marks(text, context.literal_marks)
        if not (context.mark and text):
            return text
        blanked, key = self._mask_pattern_spans(text), re.escape(context.key)
        # The source's key keeps a menu's accelerators distinct. A mark directly after a placeholder could extend it.
        for pattern in (rf"(?<![\w\0]){key}", rf"(?<!\0){key}", r"(?<![\w\0])[A-Za-z]", r"(?<!\0)[^\W\d_]"):
            match = re.search(pattern, blanked, re.IGNORECASE)
            if match and (match[0].lower() != match[0].upper() or match[0] == context.key):
                return text[: match.start()] + context.mark + text[match.start() :]
        end = len(blanked.rstrip(_FINAL_PUNCTUATION))
        return f"{text[:end]}({context.mark}{context.key.upper()}){text[end:]}"

    def _mask_pattern_spans(self, text: str) -> str:
        return mask_spans_with_nul(text, find_pattern_spans(text, self.custom_patterns))

    def _is_accelerator(self, word: re.Match[str]) -> bool:
        head, mark, tail = word.groups()
        if tail[0].isdigit():
            return mark != "~" and not (head[-1:].isalpha() and tail.isdigit()) and not head.isdigit()  # ~5 km, x_1
        if not head or mark == "~":
            return True
        if tail[0].isupper():  # O_K and Auto_Correct, but not MAX_SIZE, AT&T or Date&Time
            return mark == "_" and (head[1:].islower() or min(len(head), len(tail)) == 1)
        if head[0].isupper():
            return True
        if mark == "&":  # clip&board, but not b&w
            return len(head + tail) > 2
        # By the model's vocabulary, te_xt is one word, and file_name and user_id are two.
        joined_count, spaced_count, head_count = map(self.count_tokens, (head + tail, f"{head} {tail}", head))
        return joined_count < spaced_count and joined_count <= head_count + (len(tail) > 3 or len(head) == 1)

    def _remove_invented_marks(self, text: str, literal_marks: frozenset[str]) -> str:
        """Delete the marks that are not in `literal_marks`. A model trained on UI strings generates spurious ones."""
        indices = {
            word.start()
            for word in re.finditer(r"[~_]|&(?=[a-zà-ÿ])|(?<!\w)&(?=\w)", self._mask_pattern_spans(text))
            if word[0] not in literal_marks
        }
        return "".join(character for index, character in enumerate(text) if index not in indices)
