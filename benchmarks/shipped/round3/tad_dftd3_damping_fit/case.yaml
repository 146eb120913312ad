run: failing.py
check: nan
buggy:
- tad-dftd3==0.1.3
mended:
- tad-dftd3==0.1.4
cause: Triples that repeat an atom are not masked out of the three-body damping, so a radius is divided by a near-zero
  distance and raised to a high power. For short bonds the power's derivative overflows in float32, and zero times
  infinity puts NaN in the gradient of the positions.
root_cause:
- tad_dftd3/damping/atm.py:87
- tad_dftd3/damping/atm.py:123
labelled_by: maintainers
source: https://github.com/dftd3/tad-dftd3/commit/f9c585e4bce22be7ca50eec1782d07caf8dc5607
party: library
