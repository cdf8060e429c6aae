#!/bin/sh
echo "$(cat greeting.txt), $1"
