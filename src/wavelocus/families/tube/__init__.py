"""Methods, networks, simulators, metrics and plots for tubes.

A *step* is a sample of the decimated time axis on which pulse compression returns its output.
"""
