#!/bin/sh
# A prime is its own only factor.
seq "$1" "$2" | factor | awk 'NF == 2 { count++ } END { print count }'
