"""Prints the calls with which the bindings reach a daemon, as JSON."""
import inspect
import json

import htcondor2 as htcondor

calls = ["ping", "send_command", "send_alive", "set_ready_state"]
calls += [f"RemoteParam.{name}" for name in ("__getitem__", "__setitem__", "__delitem__", "refresh")]
for client in "Collector Schedd Startd Negotiator Credd Placementd DAGMan".split():
    methods = inspect.getmembers(getattr(htcondor, client), inspect.isfunction)
    calls += [f"{client}.{name}" for name, _ in methods if not name.startswith("_")]
print(json.dumps({"calls": calls}))
