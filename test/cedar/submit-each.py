"""Submits each description of a JSON list on standard input through the bindings, and prints the cluster ids."""
import json
import sys

import htcondor2 as htcondor

schedd = htcondor.Schedd()
print(json.dumps([schedd.submit(htcondor.Submit(text)).cluster() for text in json.load(sys.stdin)]))
