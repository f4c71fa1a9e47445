"""Generation of token ids, with CTranslate2, Triton kernels or transformers."""
