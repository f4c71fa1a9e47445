from pathlib import Path

import pytest
import yaml
from transformers.models.m2m_100.tokenization_m2m_100 import FAIRSEQ_LANGUAGE_CODES as M2M100_CODES
from transformers.models.mbart.tokenization_mbart import FAIRSEQ_LANGUAGE_CODES as MBART25_CODES
from transformers.models.mbart50.tokenization_mbart50 import FAIRSEQ_LANGUAGE_CODES as MBART50_CODES
from transformers.models.nllb.tokenization_nllb import FAIRSEQ_LANGUAGE_CODES as NLLB_CODES

from dragoman.pre_processor.corpus.sources import get_known_languages
from dragoman.pre_processor.model_families import get_model_family
from dragoman.pre_processor.tokenization.language_tokens import find_language_tokens, select_language_token
from dragoman.pre_processor.tokenization.language_varieties import get_variety_name, parse_language_list
from dragoman.utils.config.schema import Config
from dragoman.utils.errors import UserError

PUBLISHED = yaml.safe_load(Path(__file__).with_name("published_codes.yaml").read_text())
# The model type and the language tokens of each model.
MODELS = {
    "nllb": ("m2m_100", NLLB_CODES),
    "m2m100": ("m2m_100", [f"__{code}__" for code in M2M100_CODES["m2m100"]]),
    "mbart25": ("mbart", MBART25_CODES),
    "mbart50": ("mbart", MBART50_CODES),
    "madlad": ("t5", [f"<2{code}>" for code in PUBLISHED.pop("madlad").split()]),
    "regions": ("marian", [f">>{code}<<" for code in ("es", "es_MX", "fr_BE", "fr_CA", "fr", "pt_BR", "pt_PT")]),
    **{name: ("marian", [f">>{code}<<" for code in codes.split()]) for name, codes in PUBLISHED.items()},
}


def select_token(model, flag_value):
    model_type, tokens = MODELS[model]
    family, (_, language) = get_model_family(model_type), get_known_languages(Config(target_lang=flag_value), None)
    return select_language_token(
        family, find_language_tokens(family, tokens), language, "--target_lang", allow_new_token=False
    )


@pytest.mark.parametrize("model", MODELS)
def test_published_codes_select_themselves(model):
    model_type, tokens = MODELS[model]
    codes = find_language_tokens(get_model_family(model_type), tokens)
    assert [select_token(model, code) for code in codes] == tokens


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        ("opus-mt-en-sh", {"sr-Cyrl": "srp_Cyrl", "sr": "srp_Cyrl", "sr-Latn": "srp_Latn", "sh": "hbs", "hr": "hrv"}),
        ("opus-mt-en-sh", {"bs": "bos_Latn", "sr-ME": "cnr_Latn", "sr-RS": "srp_Cyrl"}),
        ("opus-mt-en-zh", {"zh-Hans": "cmn_Hans", "zh": "cmn_Hans", "zh-TW": "cmn_Hant", "zh-HK": "cmn_Hant"}),
        ("opus-mt-en-mul", {"zh-Hans": "cmn_Hans", "be": "bel", "ms": "zsm_Latn", "id": "ind", "no": "nob"}),
        ("opus-mt-itc", {"pt-BR": "pob", "pt": "por", "pt-PT": "por", "ro": "ron"}),
        ("regions", {"es-MX": "es_MX", "es-AR": "es", "fra": "fr", "pob": "pt_BR", "por-PT": "pt_PT"}),
        ("nllb", {"prs": "prs_Arab", "fa-AF": "prs_Arab", "fa": "pes_Arab", "tw": "twi_Latn", "ak": "aka_Latn"}),
        ("nllb", {"ps": "pbt_Arab", "qu": "quy_Latn", "ff": "fuv_Latn", "ku": "kmr_Latn", "az": "azj_Latn"}),
        ("nllb", {"tl": "tgl_Latn", "nn": "nno_Latn", "ks-Deva": "kas_Deva", "ko-Kore": "kor_Hang"}),
        ("m2m100", {"nso": "ns", "fil": "tl", "nb": "no", "zh-CN": "zh", "pbt_Arab": "ps", "kor_Hang": "ko"}),
        ("mbart50", {"zh": "zh_CN", "zh-Hans": "zh_CN", "pt-BR": "pt_XX", "de-AT": "de_DE"}),
        ("madlad", {"zh-TW": "zh_Hant", "zh-CN": "zh", "eng": "en", "fr-FR": "fr", "rus": "ru", "fa-AF": "prs"}),
    ],
)
def test_aliases_select_nearest_variety(model, expected):
    family = get_model_family(MODELS[model][0])
    assert {
        value: next(iter(find_language_tokens(family, [select_token(model, value)]))) for value in expected
    } == expected


@pytest.mark.parametrize(
    ("model", "flag_value"),
    [
        ("mbart50", "zh-TW"),
        ("mbart50", "zh-Hant"),
        ("mbart50", "ms"),
        ("m2m100", "zh-HK"),
        ("m2m100", "sr-Latn"),
        ("m2m100", "yue"),
        ("m2m100", "nn"),
        ("nllb", "hi-Latn"),
    ],
)
def test_other_script_or_related_language_is_refused(model, flag_value):
    with pytest.raises(UserError, match=f"--target_lang {flag_value}: the model has no such language"):
        select_token(model, flag_value)


def test_variety_names_omit_implied_subtags():
    expected = {
        "zh-TW": "Chinese (Traditional, Taiwan)",
        "zho_Hans": "Chinese (Simplified)",
        "zh": "Chinese",
        "sr-Latn": "Serbian (Latin)",
        "pt-BR": "Portuguese (Brazil)",
        "fr-CA": "French (Canada)",
        "de-DE": "German",
        "en_XX": "English",
        "arb_Arab": "Arabic",
        "kor_Hang": "Korean",
        "prs": "Dari",
        "tw": "Twi",
    }
    assert {code: get_variety_name(code) for code in expected} == expected


def test_opus_labels_parse_to_codes():
    expected = {"tl": ["tl"], "ceb": ["ceb"], "eng": ["en"], "jap": ["ja"], "fr+fr_BE+ca": ["fr", "fr_BE", "ca"]}
    expected |= {group: [] for group in ("mul", "gem", "zle", "ROMANCE", "NORTH_EU", "de+gmq", "")}
    assert {label: parse_language_list(label) for label in expected} == expected
