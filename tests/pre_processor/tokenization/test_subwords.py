from dragoman.pre_processor.tokenization.subwords import learn_subwords


def test_most_frequent_allowed_pairs_merge_first():
    words = [(["▁mu", "ž"], 5), (["▁mu", "ž", "i"], 3), (["▁n", "a"], 50), (["ž", "e"], 1)]
    subwords = learn_subwords(words, lambda piece: "ž" in piece, min_count=2, max_merges=10)
    assert subwords.merges == [("▁mu", "ž"), ("▁muž", "i")]
    assert subwords.piece_counts == {"▁muž": 5, "▁muži": 3, "▁n": 50, "a": 50, "ž": 1, "e": 1}


def test_max_merges_is_respected():
    assert learn_subwords([(list("aaaa"), 9)], bool, min_count=2, max_merges=1).piece_counts == {"aa": 18}
