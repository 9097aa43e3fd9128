"""The simulator plug-in API, and the instrument model, ray solver and scattering series that simulators share."""
