"""Labels and the state behind them. Nothing here imports torch."""
