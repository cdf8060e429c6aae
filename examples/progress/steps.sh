#!/bin/sh
set -e
for step in 1 2 3; do
  condor_chirp set_job_attr_delayed ChirpStep "$step"
done
condor_chirp ulog "all steps are done"
