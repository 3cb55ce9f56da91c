"""The inventory keeps the ledger. It commits or rejects, and never chooses."""
