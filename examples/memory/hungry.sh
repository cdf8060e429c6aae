#!/bin/sh
# tail keeps the whole line in memory until its input ends.
{ head -c 200000000 /dev/zero; sleep 3; } | tail -n 1 | wc -c
