"""Display names of the metrics. Separate from `metrics`, so that printing a summary does not import sacrebleu."""

METRIC_TITLES = {"bleu": "BLEU", "chrf": "chrF"}
SHORT_REFERENCES_NOTE = "Most references have fewer than 4 tokens, which is too short for BLEU. Compare by chrF."
