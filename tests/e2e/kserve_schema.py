"""Checks the KServe resources on standard input, a JSON list. This is a program of its own because
kserve and tritonclient define the same protobuf messages, so one process cannot import both."""

import json
import re
import sys

from kserve import models
from kubernetes import client


def assert_fits_sdk(value, kind):
    """KServe's SDK is generated from its schemas, and lists each type's keys and their types."""
    if inner := re.fullmatch(r"list\[(.*)\]|dict[(\[]str, (.*)[)\]]", kind, re.I):
        assert isinstance(value, list if inner[1] else dict), (value, kind)
        for item in value if inner[1] else value.values():
            assert_fits_sdk(item, inner[1] or inner[2])
    elif model := getattr(models, kind, None) or getattr(client, kind, None):
        kinds = {key: model.openapi_types[name] for name, key in model.attribute_map.items()}
        for key, member in value.items():
            assert_fits_sdk(member, kinds[key])
    else:
        assert isinstance(value, {"str": str, "int": int, "bool": bool, "object": object}[kind])


for resource in json.load(sys.stdin):
    assert_fits_sdk(resource, resource["apiVersion"].split("/")[1].capitalize() + resource["kind"])
