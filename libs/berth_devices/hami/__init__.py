"""The wire formats that all of HAMi's device plugins share."""
