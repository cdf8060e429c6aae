#!/bin/sh
failures=$(sed -n 's/^NumJobCompletions = //p' "$_CONDOR_JOB_AD")
[ "${failures:-0}" -ge 2 ] || exit 1
echo "it worked after $failures failures"
