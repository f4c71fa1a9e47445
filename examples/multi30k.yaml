# A new model and tokenizer in 15 minutes. Run it in a directory with Multi30k's raw files
# (github.com/multi30k/dataset), or name other data with --train_file and --valid_file.
arch: tiny
train_file: [train.en, train.de]
valid_file: [val.en, val.de]
max_minutes: 15
