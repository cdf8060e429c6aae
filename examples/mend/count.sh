#!/bin/sh
if [ ! -e "$1.txt" ]; then
  echo "there is no $1.txt" >&2
  exit 3
fi
wc -w < "$1.txt"
