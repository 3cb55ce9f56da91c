"""Objects, events, accounts and the fit check. Pure: no I/O, no clock, no chance."""
