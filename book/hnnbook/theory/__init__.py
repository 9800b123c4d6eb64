"""The paper's theorems as executable checks, in float64. It needs only the method's own modules."""
