"""Whole Ascend chips, served by Huawei's own device plugin."""
