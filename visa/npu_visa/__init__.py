"""VISA, the NPU's virtual instruction set: its table, targets, text and binary forms.

Import the modules that you need. This file imports none, so that reading a target stays cheap.
"""
