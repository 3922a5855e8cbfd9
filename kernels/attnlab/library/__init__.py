"""The public functions, and the tuned kernels behind them in cpp/."""
