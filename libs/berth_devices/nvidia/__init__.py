"""NVIDIA cards shared through HAMi's device plugin."""
