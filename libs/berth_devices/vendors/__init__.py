"""HAMi's backends for vendors other than NVIDIA and Huawei."""
