"""`graphlabel doctor`: `probe` finds the facts and runs the `selftest`; `diagnosis` says what they mean."""
