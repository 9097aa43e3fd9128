"""Full-wave simulation of plates and tubes: spectral elements in the plane, and polynomials through the wall."""
