"""Ascend chips shared through HAMi's own Ascend plugin, which is not Huawei's."""
