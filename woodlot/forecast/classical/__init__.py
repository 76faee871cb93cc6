"""Methods that are fitted to one series at a time: Theta, ETS, ARIMA, MSTL and Croston's."""
